# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP090"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/jia-zhuang/pytorch-multi-gpu-training/issues/5"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "close(got * ranks, right)" }]
#
# [tool.ddp-repros.fixes]
# sum-the-hits = "Sum the hits over the ranks before dividing."
# ///
"""One rank's hits are divided by the size of the whole data set

Symptom: accuracy falls to about 1/N of what one process gives, on N ranks.

Cause: the sampler gives each rank its share of the rows, while `len(loader.dataset)` still counts all of them.

Fix: sum the hits over the ranks.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["sum-the-hits"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

rows = [(label, label if row < 3 * ranks else 1 - label) for row, label in enumerate([0, 1] * 2 * ranks)]
loader = DataLoader(rows, batch_size=2, sampler=DistributedSampler(rows, shuffle=False))
hits = torch.zeros((), device=device)
for labels, predictions in loader:
    hits += (labels == predictions).sum()
if fix:
    dist.all_reduce(hits)

right = sum(label == prediction for label, prediction in rows) / len(rows)
print(f"accuracy: got={hits.item() / len(loader.dataset)} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
