# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP046"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = [
#   "https://github.com/pytorch/examples/issues/1034",
#   "https://github.com/mistralai/mistral-inference/issues/252",
# ]
# needs = { device = "cuda", backend = "nccl", min-ranks = 1, max-ranks = 8 }
# signature = [{ message = 'No backend type associated with device type cpu' }, { message = 'Tensors must be CUDA and dense' }]
# decide = "Is the tensor that goes into the collective on the CPU? A sparse one on a GPU is refused too."
# in-logs = [
#   { message = 'No backend type associated with device type cpu', likely = true },
#   { message = 'Only CUDA dense tensor is supported' },
# ]
#
# [tool.ddp-repros.fixes]
# move-to-gpu = "Move the tensor to this rank's GPU first."
# ///
"""A CPU tensor in an NCCL collective

Symptom: training works, and reducing a metric raises.

Cause: a tensor made from Python numbers is on the CPU, and a group made with `"nccl"` alone has no backend for it.

Fix: move the tensor to this rank's GPU.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["move-to-gpu"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):
    sys.exit("skip: needs a GPU for each rank")
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl")

metric = torch.tensor([rank + 1.0])
if fix:
    metric = metric.to(device)
dist.all_reduce(metric)

print(f"sum: got={metric.item()} right={sum(range(1, ranks + 1))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
