# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP154"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/99976"]
# needs = { nodes = 2, packages = ["torch>=2.2"] }
# signature = [
#   { message = 'CheckpointException.*(metadata is None|No such file or directory: .\S*\.metadata)' },
#   { message = 'CheckpointException.*assert metadata is not None' },
# ]
# decide = "Does it fail only on the nodes after the first, which saved to a disk of their own?"
#
# [tool.ddp-repros.fixes]
# shared-folder = "Save to a folder that all nodes see."
# ///
"""A distributed checkpoint on each node's own disk saves, and cannot be loaded

Symptom: the save reports nothing. The load fails on every node but the first, for want of `.metadata`.

Cause: each rank writes its own part, and only rank 0 the index of all parts. Loading needs the index, and may need any
part.

Fix: use one shared folder.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["shared-folder"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

folder = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(folder)
path, key = folder[0] if fix else "checkpoint", f"part-{rank}"
dcp.save({key: torch.tensor([rank + 1.0])}, storage_writer=dcp.FileSystemWriter(path))

state = {key: torch.zeros(1)}
dcp.load(state, storage_reader=dcp.FileSystemReader(path))

print(f"loaded: got={state[key].item()} right={rank + 1}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
