# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP127"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/144289", "https://github.com/pytorch/pytorch/issues/131965"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ wrong = "got == 2" }]
#
# [tool.ddp-repros.fixes]
# reshard = "Call model.reshard() after the extra forward."
# ///
"""A forward between backward and step leaves FSDP2 with stale weights

Symptom: after an evaluation in the middle of a step, the next forward uses the weights from before that step. Clipping
in between sees no gradients.

Cause: the root module stays gathered after a forward, for the backward that usually follows. The optimiser updates the
shards, and nothing gathers them again.

Fix: call `reshard()` after the extra forward, or evaluate after the step.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["reshard"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

mean = torch.empty(1, device=device)
dist.reduce_scatter_tensor(mean, torch.ones(ranks, device=device), dist.ReduceOp.AVG)
if mean.item() != 1:
    sys.exit("skip: FSDP2 cannot average on this gloo (gloo-reduce-scatter-avg-sums)")

model = torch.nn.Linear(2, 2, bias=False, device=device)
torch.nn.init.ones_(model.weight)
fully_shard(model, mesh=init_device_mesh(device.type, (ranks,)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
ones = torch.ones(2, device=device)

model(ones * (rank + 1)).sum().backward()
with torch.no_grad():
    model(ones)
if fix:
    model.reshard()
optimizer.step()

print(f"output after the step: got={model(ones)[0].item()} right={2 * (1 - 0.1 * (ranks + 1) / 2)}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
