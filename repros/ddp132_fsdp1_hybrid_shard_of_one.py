# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP132"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/verl-project/verl/issues/7493", "https://github.com/pytorch/pytorch/issues/154888"]
# needs = { packages = ["torch>=2.2"] }
# signature = [{ wrong = "close(got, (rank + 1) / ranks)" }]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/154888" }
#
# [tool.ddp-repros.fixes]
# no-shard = "Ask for NO_SHARD on the default group."
# ///
"""FSDP1's HYBRID_SHARD with shard groups of one rank reduces nothing

Symptom: after a warning about falling back to NO_SHARD, each replica keeps its own gradient, divided by the number of
replicas.

Cause: the fallback changes the strategy and keeps the one-rank shard group as the group to reduce over. The replicas'
group is left unused.

Fix: ask for `NO_SHARD` yourself.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-shard"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Linear(2, 2, bias=False, device=device)
if fix:
    layout = {"sharding_strategy": ShardingStrategy.NO_SHARD}
else:
    mesh = init_device_mesh(device.type, (ranks, 1), mesh_dim_names=("replicate", "shard"))
    layout = {"sharding_strategy": ShardingStrategy.HYBRID_SHARD, "device_mesh": mesh}
fsdp = FullyShardedDataParallel(model, device_id=device, **layout)
fsdp(torch.full((2,), rank + 1.0, device=device)).sum().backward()

print(f"gradient: got={next(fsdp.parameters()).grad[0].item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
