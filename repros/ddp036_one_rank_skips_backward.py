# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP036"
# kind = "hang"
# category = "pitfall"
# library = "torch"
# watch = ["uneven-backward"]
# sources = [
#   "https://github.com/NVIDIA-NeMo/Automodel/issues/2468",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/5359",
# ]
# needs = { max-ranks = 8 }
# signature = [
#   { device = "cpu", hang = ['\.backward\(\)', 'dist\.barrier\(\)'] },
#   { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER)', 'dist\.barrier\(\)'] },
#   { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout', 'dist\.barrier\(\)'] },
# ]
# decide = "Can one rank skip a backward by itself, as on a loss that is not finite? Count the backward calls on each."
# in-logs = [{ hang = 'skipping|loss.{0,6}nan|nan.{0,3}loss|(non|not).?finite' }]
#
# [tool.ddp-repros.fixes]
# skip-together = "All-reduce the decision, so that every rank skips the step."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""Skipping a bad batch on one rank hangs the others

Symptom: the job stops some time after one rank has skipped a step. The others wait in backward.

Cause: every backward is an all-reduce that all ranks must enter, and each rank decides to skip from its own loss.

Fix: all-reduce the decision, so that all ranks skip or none does.

Note: a NaN is planted in the last rank's last batch.
"""

import argparse
import copy
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["skip-together"])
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
batches = torch.randn(3, ranks, 512).to(device)
batches[-1, -1] = float("nan")

single = copy.deepcopy(model)
for batch in batches[:-1]:
    single(batch).square().mean().backward()

ddp = DistributedDataParallel(model)
for batch in batches:
    loss = ddp(batch[rank]).square().mean()
    finite = loss.isfinite().float()
    if fix:
        dist.all_reduce(finite, op=dist.ReduceOp.MIN)
    if finite:
        loss.backward()
dist.barrier()

print(f"gradient norm: got={model.weight.grad.norm().item()} right={single.weight.grad.norm().item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
