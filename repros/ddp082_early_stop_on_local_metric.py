# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "transformers==5.27.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP082"
# kind = "hang"
# category = "pitfall"
# library = "transformers"
# watch = ["uneven-backward"]
# sources = ["https://github.com/huggingface/transformers/issues/17478"]
# needs = { packages = ["accelerate", "transformers"] }
# signature = [
#     { device = "cpu", hang = ['in (training_step|evaluation_loop)', 'in (barrier|store_flos)'] },
#     { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER|_?ALLGATHER)'] },
#     { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout'] },
# ]
# decide = "The metric named by metric_for_best_model differs between ranks, and one rank has left the training loop."
# in-logs = [{ hang = 'early.?stop|patience|should_training_stop' }]
#
# [tool.ddp-repros.fixes]
# average-metric = "Average the metric over the ranks in compute_metrics."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""Early stopping on a metric that differs between ranks hangs

Symptom: the job stops just after an evaluation. One rank has finished training and another is in its next step.

Cause: `EarlyStoppingCallback` decides on each rank alone. If `compute_metrics` uses anything but the gathered
predictions, such as data or random numbers of its own, the ranks can decide differently.

Fix: average the metric over the ranks before returning it.
"""

import argparse
import inspect
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import EarlyStoppingCallback, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["average-metric"])
fix = parser.parse_args().fix

rank, cpu = int(os.environ["RANK"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl", timeout=timedelta(seconds=60))
directory = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(directory)
# Directories that are not empty keep checkpoint-rename-race out of the way.
for step in (1, 2, 3, 4):
    Path(directory[0], f"checkpoint-{step}", "placeholder").mkdir(parents=True, exist_ok=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        # NCCL's barrier is an all-reduce of one number, and must not pair off with that of a gradient as small.
        self.weight = torch.nn.Parameter(torch.zeros(2**16))

    def forward(self, labels):
        return {"loss": (self.weight - labels.mean()).square().sum(), "logits": self.weight[: len(labels)]}


def score(_):
    # As the weights go from 0 to 1, this error falls on rank 0, rises on rank 1, and rises on average.
    error = (model.weight.detach()[:1] - [1, -1][rank]).square()
    if fix:
        dist.all_reduce(error)
        error /= dist.get_world_size()
    return {"error": error.item()}


accepted = inspect.signature(TrainingArguments).parameters
renamed = {
    "use_cpu" if "use_cpu" in accepted else "no_cuda": cpu,
    "eval_strategy" if "eval_strategy" in accepted else "evaluation_strategy": "steps",
}
sgd = {"optim": "sgd", "learning_rate": 0.25, "lr_scheduler_type": "constant", "max_grad_norm": 0}
schedule = {"max_steps": 4, "eval_steps": 1, "save_steps": 1}
best = {"load_best_model_at_end": True, "metric_for_best_model": "error", "greater_is_better": False}
args = TrainingArguments(directory[0], report_to=[], disable_tqdm=True, **renamed, **sgd, **schedule, **best)
model, rows = Model(), [{"labels": 1.0}] * 64
trainer = Trainer(model, args, train_dataset=rows, eval_dataset=rows, compute_metrics=score)
trainer.add_callback(EarlyStoppingCallback(early_stopping_patience=1))
trainer.train()

# Step 1 takes the weights halfway to 1 and is the best; step 2 uses up the patience.
print(f"last step and kept weight: got={[trainer.state.global_step, model.weight[0].item()]} right={[2, 0.5]}")
dist.barrier()
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
