# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP150"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["same-rows"]
# sources = [
#   "https://github.com/huggingface/transformers/issues/31412",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/16166",
#   "https://github.com/mlcommons/training/issues/844",
# ]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got == 1" }]
#
# [tool.ddp-repros.fixes]
# seed-by-rank = "Add the rank to the seed."
# ///
"""One seed on every rank repeats the same dropout and noise

Symptom: more ranks bring less variety than they should. Where the batches themselves are drawn at random, all ranks
train on the same ones.

Cause: `manual_seed` gives every rank the same random stream, and tensors of one shape then get the same numbers.

Fix: add the rank to the seed. DDP still makes the initial weights alike.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["seed-by-rank"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

torch.manual_seed(42 + rank if fix else 42)
mask = torch.nn.functional.dropout(torch.ones(64, device=device), 0.5)

masks = [None] * ranks
dist.all_gather_object(masks, tuple(mask.tolist()))
print(f"distinct dropout masks: got={len(set(masks))} right={ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
