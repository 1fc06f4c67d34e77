# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP007"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["forward-past-wrapper"]
# sources = ["https://github.com/kohya-ss/sd-scripts/issues/924"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "close(got, rank + 1)" }]
#
# [tool.ddp-repros.fixes]
# call-wrapper = "Call the DDP wrapper, not its .module."
# ///
"""Calling ddp.module leaves gradients unreduced

Symptom: training runs with no error, but each rank keeps its own gradient and the replicas drift apart.

Cause: the wrapper's forward is what arms the reducer for the next backward. A call on `.module` goes round it.

Fix: run every training forward through the wrapper.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["call-wrapper"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = torch.nn.Linear(1, 1, bias=False).to(device)
single(batch).mean().backward()

model = torch.nn.Linear(1, 1, bias=False).to(device)
ddp = DistributedDataParallel(model)
forward = ddp if fix else ddp.module
forward(batch[rank]).sum().backward()

print(f"gradient: got={model.weight.grad.item()} right={single.weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
