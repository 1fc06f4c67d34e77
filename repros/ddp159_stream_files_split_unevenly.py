# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "datasets==5.2.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP159"
# kind = "hang"
# category = "library-bug"
# library = "accelerate"
# watch = ["uneven-backward"]
# sources = ["https://github.com/huggingface/datasets/issues/6623"]
# needs = { packages = ["accelerate>=0.28", "datasets"] }
# signature = [
#   { device = "cpu", hang = ['in backward', 'in wait_for_everyone'] },
#   { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER)'] },
#   { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout'] },
# ]
# decide = "Is the data a streaming datasets.IterableDataset whose shards do not divide evenly among the ranks?"
# in-logs = [{ hang = 'streaming|IterableDataset' }]
# upstream = { reported = false }
#
# [tool.ddp-repros.fixes]
# dispatch-batches = "Set dispatch_batches=True."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""accelerate deals a stream's files out unevenly, and the job hangs

Symptom: with a streaming data set and `dispatch_batches=False`, the job stops near the end of an epoch.

Cause: accelerate now gives each rank whole shards of a `datasets.IterableDataset`, and nothing evens out their batches.
It used to cut one stream into equal parts.

Fix: set `dispatch_batches=True`.
"""

import argparse
import os
from datetime import timedelta

import datasets
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["dispatch-batches"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
dist.init_process_group(backend, timeout=timedelta(seconds=60))


def rows(files):
    for file in files:
        yield from ({"x": float(2 * file + row)} for row in range(2))


batching = DataLoaderConfiguration(dispatch_batches=bool(fix))
accelerator = Accelerator(cpu=not gpus, dataloader_config=batching)
stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"files": [0, 1, 2]})
# A wide layer, so that NCCL cannot pair its gradient with the barrier's one-element all-reduce.
model, loader = accelerator.prepare(torch.nn.Linear(1, 2**16), DataLoader(stream))

steps = 0
for batch in loader:
    accelerator.backward(model(batch["x"].float()).sum())
    steps += 1
accelerator.wait_for_everyone()

print(f"steps: got={steps} right={6 // ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
