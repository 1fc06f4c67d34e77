# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP131"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/180346"]
# needs = { packages = ["torch>=2.6"] }
# signature = [
#   { message = 'All operands in aten\.stack\.default must have the same mesh|does not support cross-mesh operation', frame = 'in clip_grad_norm_' },
#   { message = 'Sharding propagation failed for Op\(op=aten\.stack\.default', frame = 'must have the same mesh.*in clip_grad_norm_' },
# ]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/180346" }
#
# [tool.ddp-repros.fixes]
# one-mesh = "Shard all layers on one mesh."
# ///
"""clip_grad_norm_ fails on parameters that lie on two meshes

Symptom: a model whose experts, say, have a mesh of their own trains until its gradients are clipped.

Cause: the function stacks the parameters' norms into one tensor, and DTensors on different meshes cannot be stacked.

Fix: use one mesh, or work out a norm for each mesh and combine them yourself.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["one-mesh"])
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


def layer():
    linear = torch.nn.Linear(2, 2, bias=False, device=device)
    torch.nn.init.ones_(linear.weight)
    return linear


mesh = init_device_mesh(device.type, (ranks,))
other = init_device_mesh(device.type, (1, ranks), mesh_dim_names=("replicate", "shard"))
model, single = torch.nn.Sequential(layer(), layer()), torch.nn.Sequential(layer(), layer())
fully_shard(model[0], mesh=mesh if fix else other)
fully_shard(model, mesh=mesh)

model(torch.full((2,), rank + 1.0, device=device)).sum().backward()
single(torch.full((2,), (ranks + 1) / 2, device=device)).sum().backward()
norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)

right = torch.cat([each.grad for each in single.parameters()]).norm()
print(f"norm: got={norm.full_tensor().item()} right={right.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
