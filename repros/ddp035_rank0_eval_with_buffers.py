# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP035"
# kind = "hang"
# category = "pitfall"
# library = "torch"
# watch = ["buffer-broadcast"]
# sources = ["https://github.com/pytorch/pytorch/issues/54059"]
# needs = { max-ranks = 8 }
# signature = [
#   { device = "cpu", hang = ['_sync_module_buffers', 'dist\.barrier\(\)'] },
#   { device = "cuda", hang = ['OpType=(BROADCAST|ALLREDUCE|BARRIER)', 'dist\.barrier\(\)'] },
#   { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout', 'dist\.barrier\(\)'] },
# ]
# decide = "Does only rank 0 call the wrapper for evaluation, on a model that has buffers?"
# in-logs = [{ hang = 'evaluat|validat|predict|_sync_(module_)?buffers' }]
#
# [tool.ddp-repros.fixes]
# eval-module = "Evaluate through ddp.module."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""Evaluating on rank 0 alone hangs when the model has buffers

Symptom: the job stops at its first validation. Rank 0 waits in the wrapper's forward, and the others at their next
collective.

Cause: the first forward after a training step broadcasts the buffers, even in eval mode and under `no_grad`. The other
ranks never enter that broadcast.

Fix: evaluate through `ddp.module`.

Note: on NCCL the model gets a large buffer. A small one fits NCCL's own buffers, so rank 0 could send it and go on.
"""

import argparse
import copy
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["eval-module"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
dist.init_process_group(backend, timeout=timedelta(seconds=60))

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).to(device)
single, batch = copy.deepcopy(model), torch.randn(ranks, 4, 2).to(device)
# A broadcast's root only sends, so on NCCL it waits only with more than the buffers hold: 4 MiB on up to 64 channels.
mebibytes = 320 if backend == "nccl" else 1
model.register_buffer("table", torch.zeros(mebibytes, 2**20, dtype=torch.uint8, device=device))

ddp = DistributedDataParallel(model)
for _ in range(2):
    ddp(batch[rank]).square().mean().backward()
    single(batch[0])  # DDP keeps rank 0's running statistics.

if rank == 0:
    ddp.eval()
    single.eval()
    with torch.no_grad():
        output = (ddp.module if fix else ddp)(batch[0])
        print(f"output: got={output.tolist()} right={single(batch[0]).tolist()}")
dist.barrier()
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
