# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP124"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/181832"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ message = 'are out of bounds for storage of size 0', frame = '\.backward\(\)' }]
# decide = "Is the output of a sharded module a view that is then changed in place?"
# upstream = { report = "https://github.com/pytorch/pytorch/issues/181832" }
#
# [tool.ddp-repros.fixes]
# out-of-place = "Change the block's output out of place."
# ///
"""Changing a sharded block's output in place breaks the backward, if it is a view

Symptom: the backward fails on a storage of size 0.

Cause: FSDP2 gathers a block's weights again from a hook on its output. An in-place operation on a view rewrites that
view's history, and the hook goes with it.

Fix: write `x = x + 1` in place of `x += 1`.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["out-of-place"])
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


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = layer()

    def forward(self, x):
        return self.layer(x).view(-1)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.block = layer(), Block()

    def forward(self, x):
        output = self.block(self.first(x))
        return output + 1 if fix else output.add_(1)


model, single = Model(), Model()
batch = torch.arange(1.0, 2 * ranks + 1, device=device).view(ranks, 2)
(single(batch).sum() / ranks).backward()

mesh = init_device_mesh(device.type, (ranks,))
fully_shard(model.block, mesh=mesh)
fully_shard(model, mesh=mesh)
model(batch[rank : rank + 1]).sum().backward()

print(f"gradient: got={model.first.weight.grad.full_tensor().tolist()} right={single.first.weight.grad.tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
