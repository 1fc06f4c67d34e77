# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP141"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/43557", "https://github.com/pytorch/pytorch/issues/44344"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ message = '''Can't detach views in-place''' }]
#
# [tool.ddp-repros.fixes]
# no-bucket-view = "Leave gradient_as_bucket_view off."
# ///
"""grad.detach_() fails under gradient_as_bucket_view

Symptom: the second step fails in `zero_grad`, with an older or hand-written optimiser.

Cause: the option makes each gradient a view of DDP's bucket, and a view cannot be detached in place.

Fix: turn the option off, or drop the `detach_()`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-bucket-view"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
ddp = DistributedDataParallel(model, gradient_as_bucket_view=not fix)
for _ in range(2):
    if model.weight.grad is not None:
        model.weight.grad.detach_()
        model.weight.grad.zero_()
    ddp(x).sum().backward()

print(f"gradient: got={model.weight.grad.item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
