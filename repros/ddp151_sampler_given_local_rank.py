# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP151"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["same-rows"]
# sources = ["https://github.com/vllm-project/speculators/issues/619", "https://github.com/mujocolab/mjlab/issues/988"]
# needs = { nodes = 2 }
# signature = [{ wrong = "got * 2 == right" }]
#
# [tool.ddp-repros.fixes]
# global-rank = "Give the sampler the global rank."
# ///
"""A sampler that is given the local rank repeats one node's share on all

Symptom: a job that is right on one node sees only 1/N of its data on N nodes.

Cause: the local rank starts from 0 on every node.

Fix: pass the global rank, or leave the argument out.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["global-rank"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

rows = range(8)
sampler = DistributedSampler(rows, num_replicas=ranks, rank=rank if fix else int(os.environ["LOCAL_RANK"]))

seen = [None] * ranks
dist.all_gather_object(seen, list(sampler))
print(f"distinct rows in an epoch: got={len(set().union(*seen))} right={len(rows)}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
