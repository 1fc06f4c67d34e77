# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP034"
# kind = "hang"
# category = "pitfall"
# library = "torch"
# watch = ["uneven-backward"]
# sources = ["https://github.com/pytorch/pytorch/issues/38174"]
# needs = { max-ranks = 8 }
# signature = [
#   { device = "cpu", hang = ['\.backward\(\)', 'dist\.barrier\(\)'] },
#   { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER)', 'dist\.barrier\(\)'] },
#   { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout', 'dist\.barrier\(\)'] },
# ]
# decide = "Do the ranks have different numbers of batches? Print len(loader) on each."
# in-logs = [{ hang = '(99|100)%|end of (the )?epoch|IterableDataset|webdataset' }]
#
# [tool.ddp-repros.fixes]
# join = "Run the loop inside ddp.join()."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""A rank with one batch more hangs at the end of the epoch

Symptom: the job stops at its last step. The ranks with more data wait in backward, and the others at their next
collective. If those exit instead, the first see a connection error.

Cause: every backward is an all-reduce that all ranks must enter.

Fix: run the loop inside `ddp.join()`, where a rank that has finished answers the remaining reductions with zeros.
"""

import argparse
import contextlib
import copy
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["join"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
dist.init_process_group(backend, timeout=timedelta(seconds=60))

# A wide layer, so that NCCL cannot pair its gradient with the barrier's one-element all-reduce.
torch.manual_seed(0)
model = torch.nn.Linear(512, 512, bias=False).to(device)
shards = [torch.randn(3 if source == 0 else 4, 512).to(device) for source in range(ranks)]

single = copy.deepcopy(model)
optimizer = torch.optim.SGD(single.parameters(), lr=1.0)
for step in range(4):
    optimizer.zero_grad()
    for shard in shards:
        if step < len(shard):
            (single(shard[step]).square().mean() / ranks).backward()
    optimizer.step()

ddp = DistributedDataParallel(model)
optimizer = torch.optim.SGD(ddp.parameters(), lr=1.0)
with ddp.join() if fix else contextlib.nullcontext():
    for x in shards[rank]:
        optimizer.zero_grad()
        ddp(x).square().mean().backward()
        optimizer.step()
dist.barrier()

print(f"weights: got={model.weight[0, :4].tolist()} right={single.weight[0, :4].tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
