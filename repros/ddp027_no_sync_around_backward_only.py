# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP027"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/huggingface/accelerate/issues/1726"]
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "label == 'reductions' and got == 4" }]
#
# [tool.ddp-repros.fixes]
# forward-inside = "Put the forward inside no_sync() too."
# ///
"""no_sync around the backward alone saves no communication

Symptom: gradient accumulation gives the right gradient, but reduces after every micro-batch.

Cause: the wrapper's forward decides whether the next backward reduces. By the time `no_sync()` is entered, it has.

Fix: put the forward inside `no_sync()` as well.

Note: a communication hook counts the reductions and leaves the work to torch's default one.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["forward-inside"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = torch.nn.Linear(1, 1, bias=False).to(device)
single(batch).mean().mul(4).backward()
reductions = []


def counting_hook(group, bucket):
    reductions.append(bucket.index())
    return allreduce_hook(group, bucket)


model = torch.nn.Linear(1, 1, bias=False).to(device)
ddp = DistributedDataParallel(model)
ddp.register_comm_hook(None, counting_hook)
for _ in range(3):
    if fix:
        with ddp.no_sync():
            ddp(batch[rank]).sum().backward()
    else:
        loss = ddp(batch[rank]).sum()
        with ddp.no_sync():
            loss.backward()
ddp(batch[rank]).sum().backward()

print(f"reductions: got={len(reductions)} right=1")
print(f"gradient: got={model.weight.grad.item()} right={single.weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
