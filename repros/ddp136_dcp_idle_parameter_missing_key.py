# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP136"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = [
#   "https://github.com/PrimeIntellect-ai/prime-rl/issues/2800",
#   "https://github.com/NVIDIA-NeMo/Automodel/issues/2779",
#   "https://github.com/pytorch/pytorch/issues/192202",
# ]
# needs = { max-ranks = 8, packages = ["torch>=2.2"] }
# signature = [{ message = '''(Missing key in checkpoint state_dict: |KeyError: ')optimizer\.state\.idle\.weight''' }]
# in-logs = [{ message = 'Missing key in checkpoint state_dict: \S*(optim|state)\S*\.(step|exp_avg)' }]
#
# [tool.ddp-repros.fixes]
# touch-it = "Add zero times the idle weight to the loss."
# ///
"""A distributed checkpoint cannot be resumed if a parameter never had a gradient

Symptom: saving works, and loading the same model fails on a missing key of the optimiser's state.

Cause: Adam has state only for parameters that it has stepped. The dictionary that is made for the load asks for that of
every trainable one.

Fix: give every parameter a gradient, or freeze those that get none.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["touch-it"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

folder = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(folder)
model = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in ("used", "idle")}).to(device)
optimizer = torch.optim.Adam(model.parameters())
loss = model["used"](torch.ones(1, device=device)).sum()
(loss + 0 * model["idle"].weight.sum() if fix else loss).backward()
optimizer.step()
optimizer.zero_grad()
dcp.save({"optimizer": get_optimizer_state_dict(model, optimizer)}, storage_writer=dcp.FileSystemWriter(folder[0]))

resumed = torch.optim.Adam(model.parameters())
state = {"optimizer": get_optimizer_state_dict(model, resumed)}
dcp.load(state, storage_reader=dcp.FileSystemReader(folder[0]))
set_optimizer_state_dict(model, resumed, optim_state_dict=state["optimizer"])

# After one gradient of 1, with Adam's default of 0.9.
print(f"first moment: got={resumed.state[model['used'].weight]['exp_avg'].item()} right={1 - 0.9}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
