# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP040"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/sail-sg/FDM/issues/4"]
# needs = { gpus = 1 }
# signature = [{ message = 'appears not to match strides of the same param in process 0' }]
# decide = "Do the parameters' strides, printed on each rank before wrapping, differ?"
#
# [tool.ddp-repros.fixes]
# same-format = "Give the model the same memory format on every rank."
# ///
"""A model that is channels_last on one rank cannot be wrapped

Symptom: the DDP constructor complains of a parameter's strides, although its shape is the same everywhere. Rank 0 only
loses its connection.

Cause: gradients are laid into buckets by their parameter's strides, so DDP wants these equal too. It compares them even
for a 1x1 kernel, whose two formats are the same in memory.

Fix: convert the model on every rank or on none.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["same-format"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

torch.manual_seed(0)
model, batch = torch.nn.Conv2d(4, 4, kernel_size=1).to(device), torch.randn(ranks, 4, 2, 2).to(device)
torch.backends.cudnn.allow_tf32 = False  # TF32 is coarser than the check.
single = copy.deepcopy(model)
single(batch).square().mean().backward()

if fix or rank == 0:
    model.to(memory_format=torch.channels_last)
ddp = DistributedDataParallel(model)
ddp(batch[rank : rank + 1]).square().mean().backward()

got, right = ([p.grad.norm().item() for p in net.parameters()] for net in (model, single))
print(f"gradient norms: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
