# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP091"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["rows-unseen"]
# sources = ["https://github.com/QwenLM/Qwen3-VL/issues/1947"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "right / 2 < got < right" }]
#
# [tool.ddp-repros.fixes]
# one-seed = "Shuffle the list with the same seed on every rank."
# ///
"""A data set that each rank shuffles for itself loses rows

Symptom: an epoch has the right length, but some rows come twice and a quarter or more never come.

Cause: the sampler shares out positions, and takes a position to mean the same row on every rank. A `random.shuffle` in
the data set's constructor, under each rank's own seed, undoes that.

Fix: shuffle with one seed, or leave the shuffling to the sampler.
"""

import argparse
import os
import random

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["one-seed"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

rows = list(range(64 * ranks))
random.Random(0 if fix else rank).shuffle(rows)
loader = DataLoader(rows, batch_size=8, sampler=DistributedSampler(rows))

seen = [None] * ranks
dist.all_gather_object(seen, torch.cat(list(loader)).tolist())
print(f"distinct rows in an epoch: got={len(set().union(*seen))} right={len(rows)}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
