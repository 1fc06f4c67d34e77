# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.5.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-01-25T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP022"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/104674"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/104674" }
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = 'DDPOptimizer backend: Found a higher order op in the graph' }]
#
# [tool.ddp-repros.fixes]
# no-optimize-ddp = "Set torch._dynamo.config.optimize_ddp = False."
# ///
"""torch.compile of a DDP model rejects activation checkpointing

Symptom: the first forward fails to compile, with a complaint about a higher order op.

Cause: Dynamo traces `checkpoint` as an operator that holds a subgraph. DDPOptimizer, which cuts the graph at DDP's
bucket boundaries, refuses any graph with such an operator.

Fix: turn DDPOptimizer off. Communication then overlaps less with the backward.

Note: the `aot_eager` backend stands in for inductor, so no C++ compiler is needed. The fault comes before either.
"""

import argparse
import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-optimize-ddp"])
fix = parser.parse_args().fix

if not hasattr(torch, "compile"):
    sys.exit("skip: this torch has no torch.compile")
try:
    torch.compile(torch.nn.Identity(), backend="aot_eager")
except RuntimeError as error:
    if "supported" not in str(error):
        raise
    sys.exit("skip: this torch has no torch.compile for this Python")

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = (torch.nn.Linear(512, 512) for _ in range(3))

    def forward(self, x):
        return self.last(checkpoint(self.middle, self.first(x), use_reentrant=False))


torch.manual_seed(0)
model, batch = Model().to(device), torch.randn(ranks, 2, 512).to(device)
single = copy.deepcopy(model)
single(batch).square().mean().backward()

if fix:
    torch._dynamo.config.optimize_ddp = False
compiled = torch.compile(DistributedDataParallel(model, bucket_cap_mb=1), backend="aot_eager")
compiled(batch[rank]).square().mean().backward()

got, right = ([p.grad.norm().item() for p in net.parameters()] for net in (model, single))
print(f"gradient norms: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
