# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP031"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/torchtitan/issues/2206"]
# needs = { gpus = 1 }
# signature = [{ wrong = "close(got, (1 + 5) / 2)" }]
#
# [tool.ddp-repros.fixes]
# global-count = "Scale the local sum by the world size over the all-reduced token count."
# ///
"""A local mean loss misweights ranks with different token counts

Symptom: no error, but the gradient differs from a single process's on the same batch.

Cause: DDP averages the ranks' gradients with equal weight. When each loss is a mean over that rank's tokens, a token on
a rank with few counts for more.

Fix: sum the local losses, divide by the token count of all ranks, and multiply by the world size to undo DDP's average.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["global-count"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

shards = [torch.full((1, 1), 1.0, device=device)] + [torch.full((3, 1), 5.0, device=device)] * (ranks - 1)
single = torch.nn.Linear(1, 1, bias=False).to(device)
single(torch.cat(shards)).mean().backward()

model = torch.nn.Linear(1, 1, bias=False).to(device)
ddp = DistributedDataParallel(model)
losses = ddp(shards[rank])
if fix:
    count = torch.tensor(len(losses), device=device)
    dist.all_reduce(count)
    loss = losses.sum() * ranks / count
else:
    loss = losses.mean()
loss.backward()

print(f"gradient: got={model.weight.grad.item()} right={single.weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
