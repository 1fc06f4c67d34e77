# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP093"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/Nota-NetsPresso/BK-SDM/issues/10"]
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = 'AttributeError: DistributedDataParallel has no attribute `encoder`', frame = 'in get_submodule' }]
# in-logs = [{ message = 'DistributedDataParallel has no attribute `' }]
#
# [tool.ddp-repros.fixes]
# look-inside = "Look the layer up in ddp.module."
# ///
"""A layer cannot be found by its name after wrapping

Symptom: code that hooks layers by name, as for distillation, works in one process. Under DDP it raises
`AttributeError`, or finds no layer and fails later with a `KeyError`.

Cause: the wrapper holds the model as its child `module`, so every name gains that prefix.

Fix: look layers up in `ddp.module`, or before wrapping.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["look-inside"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

model = torch.nn.Sequential()
model.add_module("encoder", torch.nn.Linear(2, 3))
model.add_module("head", torch.nn.Linear(3, 1))
ddp = DistributedDataParallel(model.to(device))

features = []
layer = (ddp.module if fix else ddp).get_submodule("encoder")
layer.register_forward_hook(lambda module, inputs, output: features.append(output))
ddp(torch.ones(2, device=device))

right = model.encoder.weight.sum(1) + model.encoder.bias
print(f"features: got={features[0].tolist()} right={right.tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
