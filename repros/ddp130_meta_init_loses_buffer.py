# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP130"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = [
#   "https://github.com/hiyouga/LlamaFactory/issues/10820",
#   "https://github.com/huggingface/transformers/issues/36577",
# ]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ wrong = "got == False" }]
#
# [tool.ddp-repros.fixes]
# fill-again = "Compute the buffer again after to_empty."
# ///
"""A model built on the meta device loses its non-persistent buffers

Symptom: the load reports that all keys matched, and the model gives nonsense. Rotary embeddings' frequencies are the
usual victim.

Cause: `to_empty` gives every buffer fresh memory, and a buffer that is not persistent is in no state dict to fill it
from.

Fix: compute such buffers again after `to_empty`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["fill-again"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("frequencies", frequencies(), persistent=False)


def frequencies():
    return torch.full((64,), 10.0).cumsum(0)


with torch.device("meta"):
    model = Model()
fully_shard(model, mesh=init_device_mesh(device.type, (ranks,)))
model.to_empty(device=device)
saved = {"weight": torch.ones(2, 2), "bias": torch.ones(2)}
set_model_state_dict(model, saved, options=StateDictOptions(full_state_dict=True, strict=True))
if fix:
    model.frequencies.copy_(frequencies())

print(f"the buffer is intact: got={model.frequencies.tolist() == [10.0 * n for n in range(1, 65)]} right=True")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
