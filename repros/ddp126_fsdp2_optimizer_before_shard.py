# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP126"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = [
#   "https://github.com/huggingface/accelerate/issues/3256",
#   "https://github.com/pytorch/pytorch/issues/107843",
# ]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ wrong = "got == 1" }]
#
# [tool.ddp-repros.fixes]
# optimizer-afterwards = "Make the optimiser after fully_shard."
# ///
"""An optimiser that is made before fully_shard trains nothing

Symptom: the loss never falls, and there is no error.

Cause: `fully_shard` puts new parameters into the model. The optimiser holds the old ones, which get no gradient.

Fix: make the optimiser afterwards.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["optimizer-afterwards"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

mean = torch.empty(1, device=device)
dist.reduce_scatter_tensor(mean, torch.ones(ranks, device=device), dist.ReduceOp.AVG)
if mean.item() != 1:
    sys.exit("skip: FSDP2 cannot average on this gloo (gloo-reduce-scatter-avg-sums)")

model = torch.nn.Linear(2, 2, bias=False, device=device)
torch.nn.init.ones_(model.weight)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
fully_shard(model, mesh=init_device_mesh(device.type, (ranks,)))
if fix:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

model(torch.full((2,), rank + 1.0, device=device)).sum().backward()
optimizer.step()

print(f"weight: got={model.weight.full_tensor()[0, 0].item()} right={1 - 0.1 * (ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
