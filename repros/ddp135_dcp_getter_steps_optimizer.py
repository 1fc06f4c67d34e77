# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP135"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/164929", "https://github.com/pytorch/torchtitan/issues/4382"]
# needs = { max-ranks = 8, packages = ["torch>=2.2"] }
# signature = [{ wrong = "got[0] == right[0] + 1" }]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/164929" }
#
# [tool.ddp-repros.fixes]
# no-early-save = "Do not ask for the optimiser's state before its first step."
# ///
"""get_optimizer_state_dict counts a step on an optimiser that has taken none

Symptom: a run that saves at step 0 gives other weights than one that does not.

Cause: to make the state of a new optimiser, the function takes a step with a rate of zero. Adam's step count keeps it,
and its bias correction is off from then on.

Fix: leave the optimiser out of a save before the first step.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-early-save"])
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
optimizer = torch.optim.Adam(ddp.parameters(), lr=0.1)
if not fix:
    get_optimizer_state_dict(ddp, optimizer)
ddp(x).sum().backward()
optimizer.step()

# Adam's first step is as long as its rate.
got = [int(optimizer.state[model.weight]["step"]), model.weight.item()]
print(f"step and weight: got={got} right={[1, 1 - 0.1]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
