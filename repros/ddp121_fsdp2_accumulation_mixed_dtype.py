# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.11.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-04-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP121"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/196996"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ message = 'FSDP reduce-scatter expects uniform gradient dtype' }]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/196996" }
#
# [tool.ddp-repros.fixes]
# always-sync = "Leave gradient synchronisation on for every micro-batch."
# ///
"""FSDP2 fails when a layer is first used in the last micro-batch

Symptom: with bfloat16 compute, float32 reduction and accumulation, a backward fails now and then on gradients of two
types.

Cause: a micro-batch that is not synchronised widens its gradients to the reduction's type. A layer that took no part in
it then comes to the reduce-scatter in bfloat16.

Fix: synchronise every micro-batch, or upgrade.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["always-sync"])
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


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.always, self.sometimes = layer(), layer()

    def forward(self, x, uses_both):
        return self.always(x) + self.sometimes(x) if uses_both else self.always(x)


mesh = init_device_mesh(device.type, (ranks,))
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
model = fully_shard(Model(), mesh=mesh, mp_policy=policy)
for is_last in (False, True):
    model.set_requires_gradient_sync(is_last or bool(fix))
    model(torch.full((2,), rank + 1.0, device=device), is_last).sum().backward()

mean = (ranks + 1) / 2
print(f"gradients: got={[each.grad.to_local()[0, 0].item() for each in model.parameters()]} right={[2 * mean, mean]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
