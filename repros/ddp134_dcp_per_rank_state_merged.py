# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP134"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/120356", "https://github.com/RLinf/RLinf/issues/1570"]
# needs = { max-ranks = 8, packages = ["torch>=2.2"] }
# signature = [{ wrong = "got in [10, 20, 30, 40, 50, 60, 70, 80]" }]
#
# [tool.ddp-repros.fixes]
# rank-in-key = "Put the rank into the key."
# ///
"""A distributed checkpoint keeps one rank's copy of each rank's own state

Symptom: after a resume, all ranks have the same random state or place in the data.

Cause: plain tensors that the ranks save under one key are taken for replicas, and only one is written.

Fix: give each rank's state a key of its own.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["rank-in-key"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

folder = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(folder)
key, position = f"position-{rank}" if fix else "position", 10 * (rank + 1)
dcp.save({key: torch.tensor([position])}, storage_writer=dcp.FileSystemWriter(folder[0]))

state = {key: torch.tensor([0])}
dcp.load(state, storage_reader=dcp.FileSystemReader(folder[0]))

print(f"position in the data: got={state[key].item()} right={position}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
