# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP088"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["unlike-calls"]
# sources = ["https://github.com/NVIDIA/apex/issues/19"]
# needs = { gpus = 1 }
# signature = [{ wrong = "close(got[0], got[1]) and close(sum(got), sum(right))" }]
#
# [tool.ddp-repros.fixes]
# sorted-names = "Go through the names in sorted order."
# ///
"""Metrics that are reduced in each rank's own order get mixed up

Symptom: two averaged metrics come out alike, somewhere between their true values. With tensors of different sizes, the
job crashes or hangs instead.

Cause: collectives are paired by their order, and know no names. A set, or a dictionary that is filled as the data
comes, has another order on each rank.

Fix: sort the names, and give every rank all of them.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["sorted-names"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

true = {"loss": 4.0, "accuracy": 0.5}
arrival = ["loss", "accuracy"] if rank == 0 else ["accuracy", "loss"]
metrics = {name: torch.tensor(true[name], device=device) for name in arrival}
for name in sorted(metrics) if fix else metrics:
    dist.all_reduce(metrics[name])

print(f"loss and accuracy: got={[metrics[name].item() / ranks for name in true]} right={list(true.values())}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
