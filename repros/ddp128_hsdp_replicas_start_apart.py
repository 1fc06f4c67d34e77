# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP128"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/allenai/OLMo-core/issues/319", "https://github.com/pytorch/torchtitan/issues/670"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ wrong = "close(got, right + rank)" }]
#
# [tool.ddp-repros.fixes]
# broadcast-first = "Broadcast the weights, or seed all ranks alike, before sharding."
# ///
"""HSDP's replicas keep their own initial weights

Symptom: the replicas of a hybrid mesh differ from the first step to the last, with no error.

Cause: DDP copies rank 0's weights when it wraps a model. `fully_shard` does not, so weights that were drawn under a
seed for each rank stay apart.

Fix: give all replicas the same weights before sharding.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["broadcast-first"])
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
torch.nn.init.constant_(model.weight, rank + 1)
if fix:
    dist.broadcast(model.weight.detach(), 0)
fully_shard(model, mesh=init_device_mesh(device.type, (ranks, 1), mesh_dim_names=("replicate", "shard")))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

model(torch.full((2,), rank + 1.0, device=device)).sum().backward()
optimizer.step()

print(f"weight: got={model.weight.to_local()[0, 0].item()} right={1 - 0.1 * (ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
