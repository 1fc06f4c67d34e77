# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP140"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/90057", "https://github.com/pytorch/pytorch/issues/136009"]
# needs = { gpus = 1, packages = ["torch>=2.3"] }
# signature = [{ wrong = "close(got, [2.5, 1.25][rank])" }]
#
# [tool.ddp-repros.fixes]
# copy-the-scaler = "After the join, copy the scaler's state from the rank that ran longest."
# ///
"""Join leaves the ranks' gradient scalers apart

Symptom: after an epoch with uneven inputs, the ranks get different gradients from the same reduction, and drift apart.
An optimiser's momentum is left apart in the same way.

Cause: a rank that has joined takes no more steps, so its scale stops growing. `Join` ends by copying the weights, and
nothing else.

Fix: copy the scaler's state too.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["copy-the-scaler"])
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
optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
scaler = torch.amp.GradScaler(device.type, init_scale=4, growth_interval=3)


def step():
    optimizer.zero_grad()
    scaler.scale(ddp(x).sum()).backward()
    scaler.step(optimizer)
    scaler.update()


with ddp.join():
    for _ in range(2 + rank):
        step()
if fix:
    state = [scaler.state_dict()]
    dist.broadcast_object_list(state, src=1)
    scaler.load_state_dict(state[0])
step()

print(f"gradient: got={model.weight.grad.item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
