# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP173"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/82070"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ message = 'FSDP does not support deepcopy' }]
#
# [tool.ddp-repros.fixes]
# copy-first = "Copy the model first, and shard both."
# ///
"""A sharded model cannot be deep-copied for an average or a teacher

Symptom: `copy.deepcopy(model)` fails after `fully_shard`, and so does whatever calls it, such as `AveragedModel`.

Cause: a sharded module carries hooks and process groups that a copy could not share, so FSDP2 refuses.

Fix: copy before sharding, and shard the copy in the same way.
"""

import argparse
import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["copy-first"])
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

mesh = init_device_mesh(device.type, (ranks,))
model = torch.nn.Linear(2, 2, bias=False, device=device)
torch.nn.init.ones_(model.weight)
if fix:
    average = fully_shard(copy.deepcopy(model), mesh=mesh)
fully_shard(model, mesh=mesh)
if not fix:
    average = copy.deepcopy(model)

print(f"the copy's output: got={average(torch.ones(2, device=device)).tolist()} right={[2.0, 2.0]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
