# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP039"
# kind = "error"
# category = "pitfall"
# library = "torch"
# watch = ["collective-shape"]
# sources = ["https://github.com/pytorch/pytorch/issues/73547"]
# needs = { gpus = 1 }
# signature = [{ message = 'appears not to match sizes of the same param in process 0' }]
# decide = "Do the parameters' shapes, printed on each rank before wrapping, differ?"
# in-logs = [
#   { message = 'DDP expects same model across all ranks, but Rank \d+ has \d+ params' },
#   { hang = '_verify_param_shape_across_processes' },
# ]
#
# [tool.ddp-repros.fixes]
# same-shape = "Size the model from a value that all ranks agree on."
# ///
"""A model sized from each rank's own data cannot be wrapped

Symptom: the DDP constructor raises on every rank whose shapes differ from rank 0's. Rank 0 only loses its connection.

Cause: each rank counts the classes in its own shard, and so builds a different last layer.

Fix: agree on the size before building the model.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["same-shape"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

labels = torch.arange(2, 2 + ranks, device=device)
classes = labels[rank] + 1
if fix:
    dist.all_reduce(classes, op=dist.ReduceOp.MAX)

torch.manual_seed(0)
model, batch = torch.nn.Linear(2, classes.item()).to(device), torch.randn(ranks, 2).to(device)
single = copy.deepcopy(model)
ddp = DistributedDataParallel(model)
torch.nn.functional.cross_entropy(ddp(batch[rank]), labels[rank]).backward()
torch.nn.functional.cross_entropy(single(batch), labels).backward()

got, right = ([p.grad.norm().item() for p in net.parameters()] for net in (model, single))
print(f"gradient norms: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
