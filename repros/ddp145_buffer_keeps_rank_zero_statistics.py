# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP145"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = [
#   "https://github.com/LibreYOLO/libreyolo/issues/531",
#   "https://github.com/lucidrains/vector-quantize-pytorch/issues/17",
# ]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got == 3 + rank" }]
#
# [tool.ddp-repros.fixes]
# reduce-the-update = "All-reduce what is added to the buffer."
# ///
"""Statistics in a buffer count only rank 0's data

Symptom: a running sum, a codebook or BatchNorm's statistics reflect 1/N of the data.

Cause: before each forward, DDP overwrites every rank's buffers with rank 0's. It never combines them.

Fix: reduce the update before adding it. For BatchNorm, use `SyncBatchNorm`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["reduce-the-update"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        update = x.clone()
        if fix:
            dist.all_reduce(update)
        self.total += update
        return super().forward(x)


model = Model().to(device)
ddp = DistributedDataParallel(model)
for _ in range(3):
    ddp(torch.full((1,), rank + 1.0, device=device)).sum().backward()

print(f"sum of all inputs: got={model.total.item()} right={3 * sum(range(1, ranks + 1))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
