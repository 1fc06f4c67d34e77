# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP008"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/111138"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "close(got, rank + 1)" }]
#
# [tool.ddp-repros.fixes]
# broadcast = "Broadcast each buffer from rank 0 yourself."
# forward-sync-buffers = "Pass forward_sync_buffers=False instead, where torch has it."
# ///
"""broadcast_buffers=False also skips the copy of buffers at wrap time

Symptom: no error, but each rank keeps the buffers it was built with, so the replicas compute different things.

Cause: the option once governed only the broadcast before each forward. It now also takes the buffers out of the
constructor's copy of rank 0's state.

Fix: broadcast the buffers once yourself, or use `forward_sync_buffers=False`, which keeps the constructor's copy.
"""

import argparse
import inspect
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["broadcast", "forward-sync-buffers"])
fix = parser.parse_args().fix

options = inspect.signature(DistributedDataParallel.__init__).parameters
if fix == "forward-sync-buffers" and "forward_sync_buffers" not in options:
    sys.exit("skip: this torch has no forward_sync_buffers")

rank, gpus = int(os.environ["RANK"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Linear(1, 1, bias=False).to(device)
model.register_buffer("scale", torch.tensor([rank + 1.0], device=device))
if fix == "forward-sync-buffers":
    ddp = DistributedDataParallel(model, forward_sync_buffers=False)
else:
    ddp = DistributedDataParallel(model, broadcast_buffers=False)
if fix == "broadcast":
    for buffer in ddp.buffers():
        dist.broadcast(buffer, src=0)

print(f"buffer: got={model.scale.item()} right=1.0")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
