# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP129"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/torchtitan/issues/4600", "https://github.com/allenai/OLMo-core/issues/307"]
# needs = { device = "cpu", packages = ["torch>=2.6"] }
# signature = [{ wrong = "got == 1" }]
# upstream = { reported = false }
#
# [tool.ddp-repros.fixes]
# load-full-weights = "Initialise an unsharded copy, and load it with full_state_dict=True."
# ///
"""Random initialisation on CPU gives every shard the same numbers

Symptom: a model that is built on the meta device and initialised after sharding has the same rows in each shard, and
trains badly.

Cause: on a GPU, DTensor moves each rank's generator on to its own part of the random stream. On CPU it does not, so
ranks with one seed draw the same numbers.

Fix: initialise the whole weights, and load them.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["load-full-weights"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

torch.manual_seed(0)
model = torch.nn.Linear(4, ranks, bias=False, device="meta")
fully_shard(model, mesh=init_device_mesh("cpu", (ranks,)))
model.to_empty(device="cpu")
if fix:
    whole = torch.nn.Linear(4, ranks, bias=False).state_dict()
    set_model_state_dict(model, whole, options=StateDictOptions(full_state_dict=True))
else:
    model.reset_parameters()

print(f"distinct rows: got={len(model.weight.full_tensor().detach().unique(dim=0))} right={ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
