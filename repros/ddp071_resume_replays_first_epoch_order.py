# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.9.1", "accelerate==1.12.0", "transformers==4.57.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-01-18T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP071"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# sources = ["https://github.com/huggingface/transformers/issues/40691"]
# upstream = { fixed-by = "https://github.com/huggingface/transformers/pull/40691" }
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "got == [3, 4] and right == [7, 8]" }]
#
# [tool.ddp-repros.fixes]
# epoch-boundary = "Resume from a checkpoint saved at the end of an epoch."
#
# [[tool.ddp-repros.explained]]
# cause = "This Trainer cannot load its own RNG file on torch 2.6 or later: see resume-rng-weights-only."
# when = ["torch>=2.6", "transformers==4.44.2"]
# message = 'Weights only load failed'
# frame = '_load_rng_state'
# ///
"""Trainer resumed within an epoch replays the first epoch's order

Symptom: a run resumed in the middle of a later epoch finishes that epoch with the batches of epoch 0. Some rows are
seen twice in the epoch and others not at all.

Cause: Trainer sets the epoch on its loader, and then replaces the loader by the result of `skip_first_batches`, which
starts again at epoch 0 (skip-first-batches-forgets-epoch). Later releases set the epoch after skipping.

Fix: upgrade transformers, or resume from a checkpoint saved at the end of an epoch.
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
parser.add_argument("--fix", choices=["epoch-boundary"])
fix = parser.parse_args().fix

rank, cpu = int(os.environ["RANK"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"  # keeps resume-cpu-device-index out of the way
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
directory = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(directory)
# Directories that are not empty keep checkpoint-rename-race out of the way.
for step in (2, 4, 6, 8):
    Path(directory[0], f"checkpoint-{step}", "placeholder").mkdir(parents=True, exist_ok=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.batches = []

    def forward(self, row):
        self.batches.append(tuple(row.tolist()))
        return {"loss": (self.weight - row).square().mean()}


def train(checkpoint=None):
    accepted = inspect.signature(TrainingArguments).parameters
    renamed = {"use_cpu" if "use_cpu" in accepted else "no_cuda": cpu}
    schedule = {"per_device_train_batch_size": 8, "num_train_epochs": 2, "save_steps": 2}
    args = TrainingArguments(directory[0], report_to=[], disable_tqdm=True, **renamed, **schedule)
    model, rows = Model(), [{"row": i} for i in range(4 * 8 * dist.get_world_size())]
    Trainer(model, args, train_dataset=rows).train(resume_from_checkpoint=checkpoint)
    dist.barrier()
    return model.batches


# An epoch is four steps. Each resumed batch is named by the step at which the uninterrupted run met it.
step_of = {batch: step for step, batch in enumerate(train(), 1)}
saved = 4 if fix else 6
resumed = train(os.path.join(directory[0], f"checkpoint-{saved}"))
print(f"batches after resuming: got={[step_of.get(batch) for batch in resumed]} right={list(range(saved + 1, 9))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
