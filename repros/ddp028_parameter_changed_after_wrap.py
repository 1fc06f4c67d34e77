# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP028"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["outside-reducer"]
# sources = [
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/20340",
#   "https://github.com/pytorch/pytorch/issues/12603",
# ]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "label == 'unfrozen gradient' and close(got, rank + 1)" }]
#
# [tool.ddp-repros.fixes]
# wrap-again = "Delete the wrapper and wrap the model again after the change."
# change-first = "Make the change before wrapping."
# ///
"""A parameter unfrozen after wrapping is never reduced

Symptom: training runs with no error, but each rank keeps its own gradient for that parameter and the replicas drift
apart.

Cause: the constructor hooks the parameters that require a gradient at that moment, and never looks again. A new
`nn.Parameter` assigned after wrapping is missed in the same way.

Fix: delete the wrapper and wrap again, or make the change before wrapping.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["wrap-again", "change-first"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 1, bias=False)).to(device)
for parameter in model.parameters():
    torch.nn.init.ones_(parameter)
batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = copy.deepcopy(model)
single(batch).mean().backward()

model[0].requires_grad_(fix == "change-first")
ddp = DistributedDataParallel(model)
ddp(batch[rank]).sum().backward()
model.zero_grad()

model[0].requires_grad_(True)
if fix == "wrap-again":
    del ddp
    ddp = DistributedDataParallel(model)
ddp(batch[rank]).sum().backward()

print(f"unfrozen gradient: got={model[0].weight.grad.item()} right={single[0].weight.grad.item()}")
print(f"other gradient: got={model[1].weight.grad.item()} right={single[1].weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
