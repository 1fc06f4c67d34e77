# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP133"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = [
#   "https://github.com/pytorch/pytorch/issues/72548",
#   "https://github.com/PrimeIntellect-ai/OpenDiloco/issues/6",
# ]
# needs = { packages = ["torch>=2.2"] }
# signature = [{ wrong = "close(got * ranks ** 0.5, right)" }]
#
# [tool.ddp-repros.fixes]
# own-method = "Call the FSDP model's own clip_grad_norm_."
# ///
"""torch.nn.utils.clip_grad_norm_ measures one shard of an FSDP1 model

Symptom: the logged gradient norm shrinks as ranks are added, and gradients are clipped too little, by another factor on
each rank.

Cause: under FSDP1 a rank's parameters are plain tensors that hold its shard, and the function knows of no others.

Fix: call `model.clip_grad_norm_`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["own-method"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

fsdp = FullyShardedDataParallel(torch.nn.Linear(2, 2, bias=False, device=device), device_id=device)
fsdp(torch.full((2,), rank + 1.0, device=device)).sum().backward()
norm = fsdp.clip_grad_norm_(1.0) if fix else torch.nn.utils.clip_grad_norm_(fsdp.parameters(), 1.0)

print(f"norm: got={norm.item()} right={torch.full((2, 2), (ranks + 1) / 2).norm().item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
