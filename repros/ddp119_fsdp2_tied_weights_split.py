# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.11.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-04-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP119"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = [
#   "https://github.com/pytorch/pytorch/issues/176076",
#   "https://github.com/huggingface/accelerate/issues/4171",
# ]
# needs = { packages = ["torch>=2.6"] }
# signature = [
#   { wrong = "got[0] == 2 and right[0] == 1" },
#   { message = 'is shared with a parameter already managed by another FSDP group' },
# ]
#
# [tool.ddp-repros.fixes]
# one-group = "Shard the two tied layers together."
# ///
"""FSDP2 unties weights that lie in two sharded modules

Symptom: a model with a tied embedding and head trains with no error, as a different model. Later releases refuse it.

Cause: each call of `fully_shard` replaces its module's parameters with sharded ones of its own, so the one tied weight
becomes two.

Fix: keep both layers in one group.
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
parser.add_argument("--fix", choices=["one-group"])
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


def train(model, tokens):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(tokens).square().mean().backward()
        optimizer.step()


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.Linear(2, 4, bias=False)).to(device)
model[1].weight = model[0].weight
single, tokens = copy.deepcopy(model), torch.arange(ranks, device=device)
train(single, tokens)

mesh = init_device_mesh(device.type, (ranks,))
for module in [model] if fix else [*model, model]:
    fully_shard(module, mesh=mesh)
train(model, tokens[rank : rank + 1])

got = [len(list(model.parameters())), model[0].weight.full_tensor().sum().item()]
print(f"parameters, and the embedding's sum: got={got} right={[1, single[0].weight.sum().item()]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
