# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.8.0", "accelerate==1.10.1", "transformers==4.56.2", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-09-21T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP065"
# kind = "hang"
# category = "library-bug"
# library = "transformers"
# watch = ["collective-operation", "collective-count"]
# sources = [
#     "https://github.com/huggingface/transformers/issues/40923",
#     "https://github.com/huggingface/transformers/issues/37025",
# ]
# upstream = { fixed-by = "https://github.com/huggingface/transformers/pull/40923" }
# needs = { packages = ["accelerate", "transformers"] }
# signature = [
#     { device = "cpu", hang = ['_inner_training_loop[^\n]*\s+dist\.barrier\(\)', 'in store_flos'] },
#     { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER|_?ALLGATHER)'] },
#     { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout'] },
# ]
# decide = "With load_best_model_at_end, trainer.state.best_model_checkpoint is a path on rank 0 and None on another rank."
# in-logs = [{ hang = 'load_best_model|Loading best model|Training completed|store_flos' }]
#
# [tool.ddp-repros.fixes]
# barrier-after-save = "Override save_model to end with a barrier."
#
# [[tool.ddp-repros.explained]]
# cause = "This Trainer's ranks race to rename the checkpoint first: see checkpoint-rename-race."
# when = ["transformers==4.36.0"]
# message = 'tmp-checkpoint-2'
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""load_best_model_at_end hangs when the last checkpoint is the best

Symptom: training reaches its last step and saves, but `train()` never returns. Rank 0 is in a barrier, and another
rank is in the all-gather of `store_flos`.

Cause: each rank records the best checkpoint only if its directory exists, and does not wait for rank 0 to create it.
A rank that looks too early keeps `best_model_checkpoint=None` and skips the barrier before the best model is loaded.

Fix: put a barrier after `save_model`, as transformers does from 4.57.

Note: the ranks start the save together, and rank 0 then plays a slow disk: it waits until rank 1 has gone past, for
two seconds at most.
"""

import argparse
import inspect
import os
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["barrier-after-save"])
fix = parser.parse_args().fix

rank, cpu = int(os.environ["RANK"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl", timeout=timedelta(seconds=60))
directory = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(directory)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        return {"loss": (self.weight - labels).square().mean()}


class SlowDiskTrainer(Trainer):
    def save_model(self, output_dir, **kwargs):
        dist.barrier()
        # Rank 1 creates the directory for its RNG file just after it has looked for it.
        deadline = time.monotonic() + 2
        while rank == 0 and not os.path.exists(output_dir) and time.monotonic() < deadline:
            time.sleep(0.01)
        super().save_model(output_dir, **kwargs)
        if fix:
            dist.barrier()


accepted = inspect.signature(TrainingArguments).parameters
renamed = {
    "use_cpu" if "use_cpu" in accepted else "no_cuda": cpu,
    "eval_strategy" if "eval_strategy" in accepted else "evaluation_strategy": "steps",
}
sgd = {"optim": "sgd", "learning_rate": 0.25, "lr_scheduler_type": "constant", "max_grad_norm": 0}
schedule = {"max_steps": 2, "eval_steps": 2, "save_steps": 2, "load_best_model_at_end": True}
args = TrainingArguments(directory[0], report_to=[], disable_tqdm=True, **renamed, **sgd, **schedule)
model, rows = Model(), [{"labels": 1.0}] * 32
SlowDiskTrainer(model, args, train_dataset=rows, eval_dataset=rows).train()

# Each step halves the distance from 0 to the label.
print(f"weight: got={model.weight.item()} right={1 - 0.5**2}")
dist.barrier()
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
