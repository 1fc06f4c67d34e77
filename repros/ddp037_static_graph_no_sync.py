# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP037"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/143580", "https://github.com/pytorch/pytorch/issues/187732"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/143580" }
# needs = { max-ranks = 8, gpus = 1 }
# signature = [
#   { message = 'expect_autograd_hooks_ INTERNAL ASSERT FAILED' },
#   { device = "cuda", when = ["torch<2.2"], message = 'SystemError: <built-in method run_backward of .* returned NULL without setting an', frame = 'ddp\(batch\[rank\]\)\.sum\(\)\.backward\(\)' },
# ]
# decide = "Is static_graph on, and is the first backward under no_sync, as with gradient accumulation?"
# in-logs = [{ message = 'run_backward.{0,60}returned NULL without setting|expect_autograd_hooks_' }]
#
# [tool.ddp-repros.fixes]
# no-static-graph = "Drop static_graph=True."
# ordinary-step-first = "Run one step outside no_sync() before accumulating."
# ///
"""static_graph fails when the first backward is inside no_sync

Symptom: with gradient accumulation, the very first backward trips an internal assertion of the reducer. On CUDA before
torch 2.2 its text is lost, and a SystemError says that `run_backward` returned NULL.

Cause: `static_graph=True` always reduces at the end of the first backward, but a forward under `no_sync()` has not
prepared the reducer for it.

Fix: drop `static_graph`, or run one ordinary step first. The second does not help before torch 2.1, where the assertion
trips in the first `no_sync()` backward that follows an ordinary one.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-static-graph", "ordinary-step-first"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = torch.nn.Linear(1, 1, bias=False).to(device)
single(batch).mean().mul(2).backward()

model = torch.nn.Linear(1, 1, bias=False).to(device)
ddp = DistributedDataParallel(model, static_graph=fix != "no-static-graph")
if fix == "ordinary-step-first":
    ddp(batch[rank]).sum().backward()
    model.zero_grad()

for _ in range(2):
    model.zero_grad()
    with ddp.no_sync():
        ddp(batch[rank]).sum().backward()
    ddp(batch[rank]).sum().backward()

print(f"gradient: got={model.weight.grad.item()} right={single.weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
