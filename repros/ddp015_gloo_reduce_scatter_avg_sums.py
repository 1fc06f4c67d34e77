# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.8.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-09-21T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP015"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/162338"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/162338" }
# needs = { device = "cpu", max-ranks = 8 }
# signature = [{ wrong = "close(got, right * ranks)" }]
# explained = [
#   { message = 'does not support _reduce_scatter_base', when = ["torch<2.2"], cause = "This torch's gloo has no reduce_scatter_tensor at all." },
# ]
#
# [tool.ddp-repros.fixes]
# all-reduce = "Sum with all_reduce, divide by the world size and take this rank's slice."
# ///
"""gloo's reduce_scatter_tensor sums when asked to average

Symptom: no error, but the result is too large by the world size. FSDP on gloo gets its gradients this way.

Cause: gloo builds the operation from an all_reduce and does not hand it the requested `op`.

Fix: sum with `all_reduce`, divide, and take this rank's slice.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["all-reduce"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

inputs = torch.arange(1.0, ranks * ranks + 1).view(ranks, ranks)
mine, shard = inputs[rank].clone(), torch.zeros(1)
if fix:
    dist.all_reduce(mine)
    shard = mine[rank] / ranks
else:
    dist.reduce_scatter_tensor(shard, mine, op=dist.ReduceOp.AVG)

print(f"mean: got={shard.item()} right={inputs[:, rank].mean().item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
