# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP023"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/196227"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/196227" }
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = "'float' object has no attribute 'meta'" }]
# decide = "Is the error gone with torch._dynamo.config.optimize_ddp = False?"
# in-logs = [{ message = "'(int|bool)' object has no attribute 'meta'" }]
#
# [tool.ddp-repros.fixes]
# no-optimize-ddp = "Set torch._dynamo.config.optimize_ddp = False."
# ///
"""torch.compile of a DDP model fails when a float crosses a bucket boundary

Symptom: a model whose blocks differ in a float attribute, as with stochastic depth, fails to compile with an
AttributeError.

Cause: on meeting a second value, Dynamo recompiles the block with the float as a symbol. DDPOptimizer cuts that graph
at a bucket boundary, so one piece returns the float, and AOTAutograd takes every output for a graph node.

Fix: turn DDPOptimizer off. Communication then overlaps less with the backward.

Note: the explicit graph break makes each block compile by itself, as any break inside the loop would. The `aot_eager`
backend stands in for inductor, so no C++ compiler is needed.
"""

import argparse
import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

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


class Block(torch.nn.Module):
    def __init__(self, p):
        super().__init__()
        self.first, self.second, self.p = torch.nn.Linear(512, 512), torch.nn.Linear(512, 512), p

    def drop_rows(self, x):
        return x if self.p == 0.0 else x * x.new_empty(len(x), 1).bernoulli_(1 - self.p).div_(1 - self.p)

    def forward(self, x):
        x = x + self.drop_rows(self.first(x))
        return x + self.drop_rows(self.second(x))


class Model(torch.nn.ModuleList):
    def forward(self, x):
        for block in self:
            torch._dynamo.graph_break()
            x = block(x)
        return x


def backward(net, source):
    torch.manual_seed(source)  # The same rows are dropped with and without DDP.
    net(batch[source]).square().mean().backward()


torch.manual_seed(0)
model, batch = Model([Block(0.0), Block(0.1)]).to(device), torch.randn(ranks, 4, 512).to(device)
single = copy.deepcopy(model)
for source in range(ranks):
    backward(single, source)

if fix:
    torch._dynamo.config.optimize_ddp = False
backward(torch.compile(DistributedDataParallel(model, bucket_cap_mb=1), backend="aot_eager"), rank)

got, right = (
    [p.grad.norm().item() for p in model.parameters()],
    [p.grad.norm().item() / ranks for p in single.parameters()],
)
print(f"gradient norms: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
