# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP118"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/158719", "https://github.com/pytorch/torchtitan/issues/2747"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ wrong = "got[rank] == 1.5 and got[1 - rank] is None" }]
#
# [tool.ddp-repros.fixes]
# touch-both = "Add zero times the other branch to the loss."
# ///
"""FSDP2 averages the gradients of different layers when ranks take different branches

Symptom: training runs with no error where the branches are of one size, as experts are, and each gets the other's
gradient. Otherwise the job hangs or aborts.

Cause: each rank packs the gradients that it has into one buffer for the reduce-scatter. Nothing checks that the ranks
have packed the same parameters.

Fix: let every parameter of a sharded module get a gradient on every rank.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["touch-both"])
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


class Branches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([layer(), layer()])

    def forward(self, x):
        output = self.layers[rank](x)
        return output + 0 * self.layers[1 - rank](x) if fix else output


mesh = init_device_mesh(device.type, (ranks,))
model = fully_shard(Branches(), mesh=mesh)
model(torch.full((2,), rank + 1.0, device=device)).sum().backward()

got = [None if each.grad is None else each.grad.to_local()[0, 0].item() for each in model.parameters()]
print(f"gradient of each branch: got={got} right={[1 / ranks, 2 / ranks]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
