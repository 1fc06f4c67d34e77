# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP144"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/speechbrain/speechbrain/issues/2814"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got == rank + 1" }]
#
# [tool.ddp-repros.fixes]
# copy-afterwards = "Copy the model after wrapping it."
# ///
"""An averaged or teacher model that is copied before wrapping differs on each rank

Symptom: the ranks disagree on the average's results, or train towards different teachers, with no error.

Cause: with a seed for each rank, it is DDP's constructor that makes the weights alike. It reaches only the model that
it wraps.

Fix: make the copy afterwards.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["copy-afterwards"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.constant_(model.weight, rank + 1)
average = copy.deepcopy(model)
ddp = DistributedDataParallel(model)
if fix:
    average = copy.deepcopy(ddp.module)

print(f"the copy's weight: got={average.weight.item()} right=1.0")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
