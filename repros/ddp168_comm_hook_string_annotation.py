# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP168"
# kind = "error"
# category = "library-bug"
# library = "torch"
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ message = 'bucket annotation should be dist\.GradBucket' }]
# upstream = { reported = false }
#
# [tool.ddp-repros.fixes]
# no-annotations = "Leave the hook without annotations."
# ///
"""A communication hook with the right annotations is refused if they are strings

Symptom: `register_comm_hook` asks for the very annotation that the hook has, in a file that starts with `from
__future__ import annotations`.

Cause: the check compares each annotation with the class itself, and does not resolve one that is a string.

Fix: leave the annotations out.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-annotations"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


def plain(state, bucket):
    return default_hooks.allreduce_hook(state, bucket)


def annotated(state, bucket: "dist.GradBucket") -> "torch.futures.Future[torch.Tensor]":
    return plain(state, bucket)


model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
ddp = DistributedDataParallel(model)
ddp.register_comm_hook(None, plain if fix else annotated)
ddp(x).sum().backward()

print(f"gradient: got={model.weight.grad.item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
