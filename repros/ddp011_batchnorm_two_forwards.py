# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.11.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-04-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP011"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/175024", "https://github.com/pytorch/pytorch/issues/22095"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/175024" }
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ message = 'one of the variables needed for gradient computation has been modified by an inplace operation' }]
# decide = "Does the model hold BatchNorm and run twice before one backward, and is the error gone with broadcast_buffers=False?"
# in-logs = [
#   { message = 'modified by an inplace operation', context = 'FloatTensor \[\d+\]\] is at version|BatchNormBackward' },
#   { message = 'is at version \d+; expected version' },
# ]
#
# [tool.ddp-repros.fixes]
# no-broadcast-buffers = "Pass broadcast_buffers=False."
# ///
"""Two forwards through BatchNorm break the backward

Symptom: backward reports an in-place change to a tensor as long as the BatchNorm's channels. The same code works
without DDP.

Cause: each forward of the wrapper first overwrites the buffers with rank 0's. That raises the version of the running
statistics, which the earlier forward saved for its backward.

Fix: pass `broadcast_buffers=False`.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-broadcast-buffers"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(3, 3, bias=False), torch.nn.BatchNorm1d(3)).to(device)
single = copy.deepcopy(model)
views = torch.randn(ranks, 2, 4, 3).to(device)


def loss(net, first, second):
    return (net(first) + net(second) - 1).square().mean()


for pair in views:
    (loss(single, *pair) / ranks).backward()

ddp = DistributedDataParallel(model, broadcast_buffers=not fix)
loss(ddp, *views[rank]).backward()

got, right = ([p.grad.norm().item() for p in net.parameters()] for net in (model, single))
print(f"gradient norms: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
