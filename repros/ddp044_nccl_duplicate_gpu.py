# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP044"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/NVIDIA/nccl/issues/1241", "https://github.com/facebookresearch/fairchem/issues/597"]
# needs = { device = "cuda", nodes = 1, gpus = 1, backend = "nccl", shares-gpu = true }
# signature = [{ message = 'Duplicate GPU detected' }, { message = 'Multiple Ranks are using the same GPU' }]
# decide = "Do two ranks select the same device, or does the node have more ranks than visible GPUs?"
# in-logs = [{ message = 'Duplicated GPU|ncclInvalidUsage|NCCL error.{0,160}invalid usage' }]
#
# [tool.ddp-repros.fixes]
# own-gpu = { summary = "Give each rank a GPU of its own.", gpus = 2 }
# gloo = { summary = "Use gloo, which lets ranks share a GPU.", backend = "gloo" }
# ///
"""Two NCCL ranks on one GPU

Symptom: setting up NCCL, at the first collective or before it, fails with a usage error.

Cause: both ranks select device 0, and an NCCL communicator takes each GPU only once.

Fix: give each rank its own GPU. With too few GPUs, use gloo.

Note: the script hides every GPU but the first, as a job with too few would find it.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["own-gpu", "gloo"])
fix = parser.parse_args().fix

if fix != "own-gpu":
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
needed = int(os.environ["LOCAL_WORLD_SIZE"]) if fix == "own-gpu" else 1
if gpus < needed:
    sys.exit(f"skip: needs {needed} GPU(s)")
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
torch.cuda.set_device(device)
dist.init_process_group("gloo" if fix == "gloo" else "nccl")

total = torch.tensor([rank + 1.0], device=device)
dist.all_reduce(total)

print(f"sum: got={total.item()} right={sum(range(1, ranks + 1))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
