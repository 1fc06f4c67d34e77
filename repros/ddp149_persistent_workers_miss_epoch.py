# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP149"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["repeated-shuffle"]
# sources = [
#   "https://github.com/huggingface/datasets/issues/6673",
#   "https://github.com/ByteDance-Seed/VeOmni/issues/940",
# ]
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got == 1" }]
#
# [tool.ddp-repros.fixes]
# shared-epoch = "Keep the epoch in a tensor in shared memory."
# ///
"""Persistent workers never learn the new epoch

Symptom: an iterable data set that shuffles by its epoch gives the same order every time.

Cause: each worker got its copy of the data set when it started. With `persistent_workers=True` it is not started again,
so it never sees what the loop sets.

Fix: keep the epoch in shared memory, or turn the option off.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["shared-epoch"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Stream(IterableDataset):
    def __init__(self):
        self.epoch = torch.tensor(0).share_memory_() if fix else torch.tensor(0)

    def __iter__(self):
        order = torch.randperm(8 * ranks, generator=torch.Generator().manual_seed(int(self.epoch)))
        return iter(order[rank::ranks].tolist())


stream, epochs, orders = Stream(), 3, set()
loader = DataLoader(stream, batch_size=None, num_workers=1, persistent_workers=True)
for epoch in range(epochs):
    stream.epoch.fill_(epoch)
    orders.add(tuple(loader))
del loader

print(f"distinct orders: got={len(orders)} right={epochs}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
