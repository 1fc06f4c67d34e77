# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.11.0", "accelerate==1.13.0", "transformers==5.7.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-04-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP084"
# kind = "error"
# category = "library-bug"
# library = "transformers"
# sources = []
# upstream = { reported = false }
# needs = { device = "cpu", max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ message = "don't know how to restore data location of .*tagged with cpu:[0-9]" }]
#
# [tool.ddp-repros.fixes]
# plain-cpu-device = "Set ACCELERATE_TORCH_DEVICE=cpu, so that the device has no index."
# register-location = "Register a deserializer that accepts cpu:N, with torch.serialization.register_package."
# ///
"""Trainer cannot resume a multi-process run on CPU

Symptom: `train(resume_from_checkpoint=...)` raises `don't know how to restore data location of
torch.storage.UntypedStorage (tagged with cpu:0)`.

Cause: accelerate gives a CPU rank a device with an index. With several ranks, Trainer loads the optimizer state onto
that device, and `torch.load` knows only the location `cpu`.

Fix: upgrade transformers, set `ACCELERATE_TORCH_DEVICE=cpu`, or teach `torch.load` the location.
"""

import argparse
import inspect
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["plain-cpu-device", "register-location"])
fix = parser.parse_args().fix
if fix == "plain-cpu-device":
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
if fix == "register-location":
    torch.serialization.register_package(11, lambda _: None, lambda data, place: data if "cpu:" in place else None)

os.environ["ACCELERATE_USE_CPU"] = "true"
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # keeps resume-rng-weights-only out of the way
dist.init_process_group("gloo")
directory = [tempfile.mkdtemp() if dist.get_rank() == 0 else None]
dist.broadcast_object_list(directory)
# A directory that is not empty keeps checkpoint-rename-race out of the way.
Path(directory[0], "checkpoint-2", "placeholder").mkdir(parents=True, exist_ok=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        return {"loss": (self.weight - labels).square().mean()}


def train(checkpoint=None):
    accepted = inspect.signature(TrainingArguments).parameters
    renamed = {"use_cpu" if "use_cpu" in accepted else "no_cuda": True}
    # Adam's moments put tensors in the optimizer's file, and make the final weight depend on them.
    schedule = {"optim": "adamw_torch", "learning_rate": 0.5, "max_steps": 3, "save_steps": 2}
    args = TrainingArguments(directory[0], report_to=[], disable_tqdm=True, **renamed, **schedule)
    model = Model()
    Trainer(model, args, train_dataset=[{"labels": 1.0}] * 256).train(resume_from_checkpoint=checkpoint)
    dist.barrier()
    return model.weight.item()


uninterrupted = train()
resumed = train(os.path.join(directory[0], "checkpoint-2"))
print(f"weight: got={resumed} right={uninterrupted}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
