# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.7.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-07-24T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP014"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/149781"]
# upstream = { fixed-by = "https://github.com/pytorch/pytorch/pull/149781" }
# needs = { device = "cpu", max-ranks = 8 }
# signature = [{ message = 'Cannot use ReduceOp\.AVG with Gloo' }]
#
# [tool.ddp-repros.fixes]
# sum-then-divide = "Reduce with SUM and divide by the world size."
# ///
"""gloo refuses all_reduce with ReduceOp.AVG

Symptom: code that averages a metric on NCCL raises when it runs on gloo.

Cause: gloo's all_reduce has no average.

Fix: sum, then divide by the world size.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["sum-then-divide"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

values = torch.arange(1.0, ranks + 1)
metric = values[rank].clone()
if fix:
    dist.all_reduce(metric)
    metric /= ranks
else:
    dist.all_reduce(metric, op=dist.ReduceOp.AVG)

print(f"mean: got={metric.item()} right={values.mean().item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
