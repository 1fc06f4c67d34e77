# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.8.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-09-21T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP012"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/99652", "https://github.com/pytorch/pytorch/issues/80080"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/156632" }
# needs = { max-ranks = 8, gpus = 1 }
# signature = [
#   { message = 'Invalid scalar type', frame = '_sync_module_states' },
#   { device = "cuda", message = 'Input tensor data type is not supported for NCCL process group: Complex' },
# ]
# decide = "Does the model hold a complex buffer or parameter, such as a rotary table?"
# in-logs = [
#   { message = 'Unsupported data type for NCCL process group|Unconvertible NCCL type Complex' },
#   { message = 'Invalid scalar type', context = 'complex' },
# ]
#
# [tool.ddp-repros.fixes]
# view-as-real = "Store torch.view_as_real of the tensor and convert it back in forward."
# no-broadcast-buffers = "Pass broadcast_buffers=False (for a buffer, where that also skips the copy at wrap time)."
# ///
"""A complex buffer or parameter cannot be wrapped

Symptom: the DDP constructor rejects a scalar type, and names no tensor.

Cause: the constructor broadcasts rank 0's parameters and buffers straight through the backend, which has no complex
types.

Fix: store the real view and convert it back in forward. For a buffer, `broadcast_buffers=False` also works on releases
where it skips the constructor's copy (see buffers-not-synced-at-wrap).
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["view-as-real", "no-broadcast-buffers"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)
        table = torch.polar(torch.ones(2), torch.tensor([0.5, 1.0]))
        self.register_buffer("table", torch.view_as_real(table) if fix == "view-as-real" else table)

    def forward(self, x):
        table = torch.view_as_complex(self.table) if fix == "view-as-real" else self.table
        return (self.linear(x) * table).real


torch.manual_seed(0)
model, batch = Rotary().to(device), torch.randn(ranks, 2).to(device)
single = copy.deepcopy(model)
single(batch).mean().backward()

ddp = DistributedDataParallel(model, broadcast_buffers=fix != "no-broadcast-buffers")
ddp(batch[rank]).mean().backward()

got, right = ([p.grad.norm().item() for p in net.parameters()] for net in (model, single))
print(f"gradient norms: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
