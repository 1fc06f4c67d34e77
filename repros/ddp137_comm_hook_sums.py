# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP137"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/42400"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "close(got, right * ranks)" }]
#
# [tool.ddp-repros.fixes]
# divide = "Divide by the world size in the hook."
# ///
"""A communication hook that only all-reduces sums the gradients

Symptom: after adding a hook, gradients are N times too large on N ranks.

Cause: DDP divides by the world size inside its default reduction. A hook replaces all of that, the division included.

Fix: divide in the hook.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["divide"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


def hook(state, bucket):
    gradients = bucket.buffer() / ranks if fix else bucket.buffer()
    return dist.all_reduce(gradients, async_op=True).get_future().then(lambda future: future.value()[0])


model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
ddp = DistributedDataParallel(model)
ddp.register_comm_hook(None, hook)
ddp(x).sum().backward()

print(f"gradient: got={model.weight.grad.item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
