# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "transformers==5.27.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP078"
# kind = "error"
# category = "pitfall"
# library = "accelerate"
# sources = [
#     "https://github.com/huggingface/transformers/issues/26548",
#     "https://github.com/huggingface/transformers/issues/24999",
# ]
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [
#     { message = "You can't use batches of different size with `dispatch_batches=True`" },
#     { message = 'Sizes of tensors must match except in dimension 0', frame = '_fetch_batches' },
# ]
# in-logs = [{ trace = 'in _fetch_batches.{0,200}concatenate' }]
#
# [tool.ddp-repros.fixes]
# no-dispatch = "Set dispatch_batches=False, so that each rank fetches its own batches."
# ///
"""Trainer cannot dispatch an IterableDataset whose batches differ in length

Symptom: a streamed dataset that trains on one device fails on several with `You can't use batches of different size`,
or in earlier releases `Sizes of tensors must match except in dimension 0`.

Cause: for an `IterableDataset`, rank 0 by default fetches one batch for each rank and concatenates them before it
sends them out. Batches that are each padded to their own longest row do not concatenate.

Fix: set `dispatch_batches=False`, in `accelerator_config` where TrainingArguments has it.
"""

import argparse
import inspect
import os
import tempfile

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-dispatch"])
fix = parser.parse_args().fix

rank, cpu = int(os.environ["RANK"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
lengths, fed = list(range(4, 4 + 2 * dist.get_world_size())), []


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ({"tokens": torch.ones(length)} for length in lengths)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, tokens):
        fed.append(tokens.shape[1])
        return {"loss": (self.weight - tokens).square().mean()}


accepted = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in accepted else "no_cuda": cpu, "max_steps": 2, "per_device_train_batch_size": 1}
if fix and "accelerator_config" in accepted:
    options["accelerator_config"] = {"dispatch_batches": False}
elif fix and "dispatch_batches" in accepted:
    options["dispatch_batches"] = False
args = TrainingArguments(tempfile.mkdtemp(), save_strategy="no", report_to=[], disable_tqdm=True, **options)
Trainer(Model(), args, train_dataset=Stream()).train()

print(f"batch lengths: got={fed} right={lengths[rank :: dist.get_world_size()]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
