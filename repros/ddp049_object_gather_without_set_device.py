# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.14.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-10-10T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP049"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/75619"]
# needs = { device = "cuda", backend = "nccl", nodes = 1, max-ranks = 8, shares-gpu = true }
# signature = [
#   { message = 'Duplicate GPU detected', frame = 'all_gather_object' },
#   { message = 'Multiple Ranks are using the same GPU', frame = 'all_gather_object' },
#   { message = 'is bound to device cuda:[1-9] but an operation was issued on cuda:0', frame = 'all_gather_object' },
#   { message = 'Expected tensor on cuda:[1-9] but found tensor on cuda:0', frame = 'all_gather_object' },
# ]
# decide = "Does an object collective run before torch.cuda.set_device(local_rank)?"
# in-logs = [
#   { message = 'ncclInvalidUsage', context = 'gather_object|_object_list' },
#   { hang = 'gather_object|_object_list' },
# ]
#
# [tool.ddp-repros.fixes]
# set-device = "Call torch.cuda.set_device(local_rank) first."
# ///
"""all_gather_object before set_device puts every rank on GPU 0

Symptom: NCCL finds two ranks on one GPU, although there is a GPU for each. From torch 2.15 a group is bound to the GPU
of `LOCAL_RANK`, and every rank but the first is told that its tensor is on `cuda:0` instead.

Cause: on NCCL, object collectives stage their bytes on the current CUDA device. That is device 0 on every rank until
`set_device` is called; moving the model to another device does not change it.

Fix: call `torch.cuda.set_device(local_rank)` before any collective.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["set-device"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):
    sys.exit("skip: needs a GPU for each rank")
if fix:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")

names = [f"shard-{source}" for source in range(ranks)]
gathered = [None] * ranks
dist.all_gather_object(gathered, names[rank])

print(f"gathered: got={gathered} right={names}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
