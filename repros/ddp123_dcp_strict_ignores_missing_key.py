# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP123"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/153350"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ wrong = "got == []" }]
#
# [tool.ddp-repros.fixes]
# broadcast = "Pass broadcast_from_rank0=True as well."
# ///
"""set_model_state_dict with strict=True accepts a full state dict that lacks a key

Symptom: a load reports that all keys matched, and the missing weight keeps its initial values.

Cause: with `full_state_dict=True`, the given tensors are merged into the model's own state dict, and that whole is what
the strict check sees.

Fix: load with `broadcast_from_rank0=True`, which drops the keys that were not given.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["broadcast"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

mesh = init_device_mesh(device.type, (ranks,))
model = fully_shard(torch.nn.Linear(2, 2, device=device), mesh=mesh)
options = StateDictOptions(full_state_dict=True, strict=True, broadcast_from_rank0=bool(fix))
try:
    missing = set_model_state_dict(model, {"weight": torch.ones(2, 2)}, options=options).missing_keys
except RuntimeError as error:
    if "Missing key" not in str(error):
        raise
    missing = [name for name in ("weight", "bias") if f'"{name}"' in str(error)]

print(f"reported as missing: got={missing} right={['bias']}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
