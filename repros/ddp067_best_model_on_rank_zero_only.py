# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "transformers==5.27.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP067"
# kind = "silent"
# category = "pitfall"
# library = "transformers"
# watch = ["weights-changed"]
# sources = ["https://github.com/huggingface/transformers/issues/12421"]
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "rank != 0 and close(got, 1 - 0.5 ** 3)" }]
# decide = "Do the ranks have separate output directories, as on nodes with no shared storage?"
# in-logs = [{ trace = 'Could not locate the best model' }]
#
# [tool.ddp-repros.fixes]
# shared-directory = "Give every rank the same output_dir, on storage that they share."
# ///
"""Without shared storage only rank 0 loads the best model

Symptom: after `train()` with `load_best_model_at_end`, rank 0 holds the best weights and the other ranks the last.
They only warn `Could not locate the best model`, so a later evaluation mixes two models.

Cause: rank 0 alone writes the weights, and each rank reads them back from its own `output_dir`.

Fix: put `output_dir` on storage that all ranks share.

Note: a directory for each rank stands in for nodes with separate disks.
"""

import argparse
import inspect
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["shared-directory"])
fix = parser.parse_args().fix

cpu = not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
directory = [tempfile.mkdtemp()]
if fix:
    dist.broadcast_object_list(directory)
    # Directories that are not empty keep checkpoint-rename-race out of the way.
    for step in (1, 2, 3):
        Path(directory[0], f"checkpoint-{step}", "placeholder").mkdir(parents=True, exist_ok=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        return {"loss": (self.weight - labels).square().mean()}


accepted = inspect.signature(TrainingArguments).parameters
renamed = {
    "use_cpu" if "use_cpu" in accepted else "no_cuda": cpu,
    "eval_strategy" if "eval_strategy" in accepted else "evaluation_strategy": "steps",
}
sgd = {"optim": "sgd", "learning_rate": 0.25, "lr_scheduler_type": "constant", "max_grad_norm": 0}
schedule = {"max_steps": 3, "eval_steps": 1, "save_steps": 1, "load_best_model_at_end": True}
args = TrainingArguments(directory[0], report_to=[], disable_tqdm=True, **renamed, **sgd, **schedule)

# Each step halves the distance from 0 to 1, so the first of the three fits the held-out label exactly.
model, held_out = Model(), 0.5
Trainer(model, args, train_dataset=[{"labels": 1.0}] * 64, eval_dataset=[{"labels": held_out}] * 64).train()

print(f"weight: got={model.weight.item()} right={held_out}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
