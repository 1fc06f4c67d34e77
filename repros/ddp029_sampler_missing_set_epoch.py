# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP029"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["repeated-shuffle"]
# sources = ["https://github.com/pytorch/pytorch/issues/31771"]
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got == 1" }]
#
# [tool.ddp-repros.fixes]
# set-epoch = "Call sampler.set_epoch(epoch) before each epoch."
# ///
"""DistributedSampler repeats one order in every epoch

Symptom: no error, but despite `shuffle=True` each rank sees the same items in the same order in every epoch.

Cause: so that the ranks agree, the shuffle is seeded with the sampler's seed plus its epoch, and only `set_epoch` moves
the epoch.

Fix: call `set_epoch` before each pass over the data.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["set-epoch"])
fix = parser.parse_args().fix

ranks, gpus = int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

epochs = 3
sampler = DistributedSampler(range(8 * ranks), shuffle=True, seed=0)
orders = set()
for epoch in range(epochs):
    if fix:
        sampler.set_epoch(epoch)
    orders.add(tuple(sampler))

print(f"distinct orders: got={len(orders)} right={epochs}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
