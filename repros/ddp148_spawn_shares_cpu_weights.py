# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP148"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/Lightning-AI/pytorch-lightning/issues/17399"]
# needs = { ranks = 1, max-ranks = 2, gpus = 1, backend = "gloo" }
# signature = [{ wrong = "close(got, 0.7)" }]
#
# [tool.ddp-repros.fixes]
# copy-in-worker = "Deep-copy the model in the worker."
# ///
"""Workers that are handed a CPU model all update the same weights

Symptom: on N ranks each step moves the weights about N times as far, and runs differ from each other.

Cause: `torch.multiprocessing` sends a tensor by moving it to shared memory. Each rank's optimiser then writes to the
one copy.

Fix: copy the model in the worker, or build it there.

Note: the workers are forked, which spares their imports, so the model goes through a queue, as `spawn` sends its
arguments. They step in turn, which settles the race.
"""

import argparse
import contextlib
import copy
import os
import tempfile

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["copy-in-worker"])
fix = parser.parse_args().fix


def train(rank, queue, store):
    model = copy.deepcopy(queue.get()) if fix else queue.get()
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    ddp = DistributedDataParallel(model)
    ddp(torch.full((1,), rank + 1.0)).sum().backward()
    for turn in range(2):
        if turn == rank:
            torch.optim.SGD(ddp.parameters(), lr=0.1).step()
        dist.barrier()
    if rank == 0:
        print(f"weight: got={model.weight.item()} right={1 - 0.1 * 1.5}", flush=True)
    with contextlib.suppress(RuntimeError):  # The peer may have left the barrier, and gone.
        dist.barrier()
    os._exit(0)


model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.ones_(model.weight)
queue = torch.multiprocessing.get_context("fork").SimpleQueue()
arguments = queue, tempfile.mkdtemp() + "/store"
workers = torch.multiprocessing.start_processes(train, arguments, 2, join=False, start_method="fork")
for _ in range(2):
    queue.put(model)
while not workers.join():
    pass
