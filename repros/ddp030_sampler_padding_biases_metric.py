# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP030"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/25162"]
# needs = { max-ranks = 4, gpus = 1 }
# signature = [{ wrong = "got == 5 + (-5) % ranks if label == 'count' else close(got, 2 / (5 + (-5) % ranks))" }]
#
# [tool.ddp-repros.fixes]
# no-padding = "Shard the evaluation set with range(rank, n, world_size)."
# ///
"""DistributedSampler's padding biases an evaluation metric

Symptom: no error, but the metric differs from a single process's and changes with the number of ranks.

Cause: the sampler gives all ranks equally many items by repeating the first ones, which are then counted twice.

Fix: for evaluation, shard without padding, and reduce the sum and the count.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-padding"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

scores = torch.tensor([1.0, 0.0, 0.0, 0.0, 0.0], device=device)
indices = list(range(rank, len(scores), ranks) if fix else DistributedSampler(scores, shuffle=False))
totals = torch.tensor([scores[indices].sum().item(), len(indices)], device=device)
dist.all_reduce(totals)
total, count = totals.tolist()

print(f"count: got={count} right={len(scores)}")
print(f"mean: got={total / count} right={scores.mean().item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
