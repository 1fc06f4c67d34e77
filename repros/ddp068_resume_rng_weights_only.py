# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.6.0", "accelerate==1.0.1", "transformers==4.44.2", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-02-01T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP068"
# kind = "error"
# category = "library-bug"
# library = "transformers"
# sources = ["https://github.com/huggingface/transformers/issues/34631"]
# upstream = { report = "https://github.com/huggingface/transformers/issues/34631", fixed-by = "https://github.com/huggingface/transformers/pull/34632" }
# needs = { min-ranks = 1, max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ message = 'Weights only load failed.*numpy', frame = '_load_rng_state' }]
# decide = "The traceback passes through Trainer._load_rng_state: the file being read is the checkpoint's rng_state."
# in-logs = [
#   { message = 'Weights only load failed.*numpy', context = '_load_rng_state', likely = true },
#   { message = 'Weights only load failed|WeightsUnpickler error', context = 'rng_state|rng_file' },
#   { trace = 'in _load_rng_state' },
# ]
#
# [tool.ddp-repros.fixes]
# full-unpickling = "Set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1, for a checkpoint that you wrote yourself."
# ///
"""An older Trainer cannot resume on torch 2.6

Symptom: `train(resume_from_checkpoint=...)` raises `UnpicklingError: Weights only load failed` and names a NumPy type.

Cause: the checkpoint's RNG file holds NumPy's state, an array. From torch 2.6, `torch.load` refuses such objects by
default, and a Trainer from before that change does not allow them.

Fix: upgrade transformers, or set `TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1`. That lets a checkpoint run code when it is
loaded, so use it only on your own.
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
parser.add_argument("--fix", choices=["full-unpickling"])
fix = parser.parse_args().fix
if fix:
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

rank, cpu = int(os.environ["RANK"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"  # keeps resume-cpu-device-index out of the way
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
directory = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(directory)
# A directory that is not empty keeps checkpoint-rename-race out of the way.
Path(directory[0], "checkpoint-2", "placeholder").mkdir(parents=True, exist_ok=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        # The noise makes the final weight depend on the RNG state being restored.
        return {"loss": (self.weight - labels * torch.rand_like(labels)).square().mean()}


def train(checkpoint=None):
    accepted = inspect.signature(TrainingArguments).parameters
    renamed = {"use_cpu" if "use_cpu" in accepted else "no_cuda": cpu}
    schedule = {"optim": "sgd", "learning_rate": 0.25, "max_steps": 3, "save_steps": 2}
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
