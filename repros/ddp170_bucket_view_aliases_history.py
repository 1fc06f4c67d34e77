# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP170"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got[1] == got[2] == got[3] == right[3]" }]
#
# [tool.ddp-repros.fixes]
# no-bucket-view = "Leave gradient_as_bucket_view off, or clone what is kept."
# ///
"""Gradients that are kept from earlier steps change under gradient_as_bucket_view

Symptom: code that keeps past gradients, as for their variance, finds them all equal to the latest.

Cause: setting a gradient to None usually gets the next step a new tensor. With this option it gets a new view of the
same bucket.

Fix: clone the gradients that you keep, or turn the option off.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-bucket-view"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
ddp = DistributedDataParallel(model, gradient_as_bucket_view=not fix)
history = []
for step in range(1, 5):
    ddp.zero_grad(set_to_none=True)
    ddp(x * step).sum().backward()
    history.append(model.weight.grad)

print(f"gradients: got={[each.item() for each in history]} right={[step * (ranks + 1) / 2 for step in range(1, 5)]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
