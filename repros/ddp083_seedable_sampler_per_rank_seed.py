# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "transformers==5.27.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP083"
# kind = "silent"
# category = "pitfall"
# library = "transformers"
# watch = ["rows-unseen"]
# sources = []
# needs = { packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "right / ranks < got < right" }]
#
# [tool.ddp-repros.fixes]
# shared-seed = "Give TrainingArguments the same seed on every rank."
# data-seed = "Keep the per-rank seed and set one data_seed for all ranks."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2", "accelerate<1.1"]
# message = 'data_seed requires Accelerate version'
# cause = "This Trainer refuses data_seed with an accelerate below 1.1."
# ///
"""A different seed on each rank drops rows from every epoch

Symptom: with `seed=base + rank`, an epoch on two ranks misses about a quarter of the rows and repeats as many.

Cause: each rank shuffles the whole dataset and keeps its share of the result, which covers every row only if all
ranks shuffle alike. The sampler takes its seed from the rank's own. Without Trainer, accelerate's
`use_seedable_sampler=True` with `set_seed(..., device_specific=True)` does the same.

Fix: use one seed, or set `data_seed`. Some releases accept `data_seed` but do not pass it to the sampler.
"""

import argparse
import inspect
import os
import tempfile

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["shared-seed", "data-seed"])
fix = parser.parse_args().fix

rank, cpu = int(os.environ["RANK"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
rows = [{"row": i} for i in range(64)]
visits = torch.zeros(len(rows), device="cpu" if cpu else "cuda")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, row):
        visits[row] += 1
        return {"loss": (self.weight - row).square().mean()}


accepted = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in accepted else "no_cuda": cpu, "num_train_epochs": 1}
options["seed"] = 7 if fix == "shared-seed" else 7 + rank
options["data_seed"] = 7 if fix == "data-seed" else None
args = TrainingArguments(tempfile.mkdtemp(), save_strategy="no", report_to=[], disable_tqdm=True, **options)
Trainer(Model(), args, train_dataset=rows).train()

dist.all_reduce(visits)
print(f"distinct rows in an epoch: got={visits.count_nonzero().item()} right={len(rows)}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
