# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP077"
# kind = "silent"
# category = "pitfall"
# library = "accelerate"
# watch = ["sharded-twice"]
# sources = [
#     "https://github.com/huggingface/accelerate/issues/3520",
#     "https://github.com/huggingface/accelerate/issues/4199",
# ]
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got * ranks == right" }]
#
# [tool.ddp-repros.fixes]
# plain-sampler = "Drop the DistributedSampler and leave sharding to prepare."
# ///
"""A loader with a DistributedSampler is sharded twice

Symptom: an epoch is too short. On N ranks, the ranks together see one row in N.

Cause: `prepare` shards every loader, including one whose sampler has already kept only this rank's rows. The same
happens to an `IterableDataset` that yields only its rank's share and is given to Trainer.

Fix: give the library the whole dataset and let it shard.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["plain-sampler"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
rows = range(4 * accelerator.num_processes**2)
sampler = None if fix else DistributedSampler(rows, shuffle=False)
loader = accelerator.prepare(DataLoader(rows, batch_size=2, sampler=sampler))

seen = accelerator.gather(torch.cat(list(loader)))
print(f"distinct rows in an epoch: got={len(set(seen.tolist()))} right={len(rows)}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
