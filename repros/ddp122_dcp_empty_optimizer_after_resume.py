# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP122"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/140898"]
# needs = { max-ranks = 8, packages = ["torch>=2.2"] }
# signature = [{ wrong = "got == 0" }, { message = 'However, the gradients are not None' }]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/140898" }
#
# [tool.ddp-repros.fixes]
# zero-grad = "Call zero_grad before asking for the new optimiser's state."
# ///
"""A distributed checkpoint loads no optimiser state while gradients are set

Symptom: a resume reports nothing, and Adam starts again from no moments. Early releases raise an error.

Cause: `load` fills only the entries of the dictionary that it is given. `get_optimizer_state_dict` makes those for a
new optimiser by a dummy step, which it leaves out if any parameter has a gradient.

Fix: clear the gradients first.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["zero-grad"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

folder = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(folder)
model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
ddp = DistributedDataParallel(model)
optimizer = torch.optim.Adam(ddp.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    ddp(x).sum().backward()
    optimizer.step()
dcp.save({"optimizer": get_optimizer_state_dict(ddp, optimizer)}, storage_writer=dcp.FileSystemWriter(folder[0]))

resumed = torch.optim.Adam(ddp.parameters(), lr=0.1)
if fix:
    resumed.zero_grad()
state = {"optimizer": get_optimizer_state_dict(ddp, resumed)}
dcp.load(state, storage_reader=dcp.FileSystemReader(folder[0]))
set_optimizer_state_dict(ddp, resumed, optim_state_dict=state["optimizer"])

print(f"Adam's step: got={int(resumed.state[model.weight].get('step', 0))} right=3")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
