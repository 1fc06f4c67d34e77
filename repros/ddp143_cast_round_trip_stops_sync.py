# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP143"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# watch = ["unequal-gradients"]
# sources = [
#   "https://github.com/pytorch/pytorch/issues/104336",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/17937",
# ]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "close(got, rank + 1)" }]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/104336" }
#
# [tool.ddp-repros.fixes]
# wrap-again = "Make a new wrapper after the cast."
# ///
"""Casting or moving a wrapped model and back stops its reduction

Symptom: after `.cpu()` and `.cuda()` for a save, or `.half()` and `.float()` for an evaluation, the replicas drift
apart with no error.

Cause: DDP's hooks sit on each parameter's gradient accumulator. A change of type or device drops that accumulator, and
the new one has no hook.

Fix: cast a copy of the model, or wrap it again.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["wrap-again"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
ddp = DistributedDataParallel(model)
ddp(x).sum().backward()

ddp.double().float()
if fix:
    del ddp
    ddp = DistributedDataParallel(model)
ddp.zero_grad()
ddp(x).sum().backward()

print(f"gradient: got={model.weight.grad.item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
