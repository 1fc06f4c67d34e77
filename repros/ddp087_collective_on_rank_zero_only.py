# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP087"
# kind = "hang"
# category = "pitfall"
# library = "torch"
# watch = ["collective-operation", "collective-count"]
# sources = [
#   "https://github.com/huggingface/trl/issues/1103",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/16541",
# ]
# needs = { max-ranks = 8 }
# signature = [
#   { device = "cpu", hang = ['dist\.all_reduce\(', 'dist\.barrier\(\)'] },
#   { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER)'] },
#   { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout'] },
# ]
# decide = "Is rank 0 in an all_reduce or a gather that lies inside a branch for rank 0?"
#
# [tool.ddp-repros.fixes]
# reduce-on-every-rank = "Make the call on every rank, and keep only the printing under the condition."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""A reduction for logging under "if rank == 0" hangs

Symptom: the job stops where rank 0 first logs. The other ranks wait in their next collective.

Cause: the reduction was put inside the branch that prints its result. A collective returns only once every rank of its
group has made it.

Fix: reduce on every rank, and print on one.
"""

import argparse
import os
from datetime import timedelta

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["reduce-on-every-rank"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
dist.init_process_group(backend, timeout=timedelta(seconds=60))

# Long, so that NCCL cannot pair it with the barrier's all-reduce of one number.
counts = torch.full((2**16,), rank + 1.0, device=device)
if fix:
    dist.all_reduce(counts)
if rank == 0:
    if not fix:
        dist.all_reduce(counts)
    print(f"total: got={counts[0].item()} right={sum(range(1, ranks + 1))}")
dist.barrier()
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
