# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "peft==0.22.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP164"
# kind = "silent"
# category = "pitfall"
# library = "peft"
# sources = ["https://github.com/huggingface/transformers/issues/48792"]
# needs = { packages = ["torch>=2.6", "peft"] }
# signature = [{ wrong = "close(got, rank + 1)" }]
#
# [tool.ddp-repros.fixes]
# adapter-first = "Add the adapter before fully_shard."
# ///
"""A LoRA adapter that is added after fully_shard is never reduced

Symptom: each rank trains an adapter of its own, with no error, and only rank 0's is saved.

Cause: FSDP2 manages the parameters that a module had when it was sharded. The new ones belong to no group, and no DDP
wraps them.

Fix: add the adapter first.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from peft import LoraConfig, inject_adapter_in_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["adapter-first"])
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

mesh = init_device_mesh(device.type, (ranks,))
model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False, device=device))
if not fix:
    fully_shard(model, mesh=mesh)
inject_adapter_in_model(LoraConfig(r=2, lora_alpha=2, target_modules=["0"]), model)
torch.nn.init.constant_(model[0].lora_A["default"].weight, 0.5)
if fix:
    fully_shard(model, mesh=mesh)
model(torch.full((2,), rank + 1.0, device=device))[0].backward()

gradient = model[0].lora_B["default"].weight.grad
gradient = gradient.full_tensor() if hasattr(gradient, "full_tensor") else gradient
print(f"gradient of lora_B: got={gradient[0, 0].item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
