# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP169"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got == 'inf'" }]
#
# [tool.ddp-repros.fixes]
# plain-hook = "Reduce in float32."
# ///
"""fp16_compress_hook turns a large gradient into inf

Symptom: a float32 model gets infinite gradients, and then NaN weights, once the hook is on.

Cause: the hook casts each bucket to float16, whose largest number is 65504.

Fix: reduce in float32, or use `bf16_compress_hook` where the backend has it.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["plain-hook"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
ddp = DistributedDataParallel(model)
ddp.register_comm_hook(None, default_hooks.allreduce_hook if fix else default_hooks.fp16_compress_hook)
ddp(x * 2**17).sum().backward()

print(f"gradient: got='{model.weight.grad.item():.0f}' right='{2**17 * (ranks + 1) / 2:.0f}'")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
