# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.3.1", "transformers==4.46.2", "accelerate==1.0.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-02-01T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP051"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# watch = ["unreduced-step"]
# sources = ["https://github.com/huggingface/transformers/issues/34645"]
# upstream = { fixed-by = "https://github.com/huggingface/transformers/pull/34645" }
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "close(min(got), 1) and close(max(got), ranks) and close(sum(got), sum(right))" }]
#
# [tool.ddp-repros.fixes]
# always-sync = "Replace trainer.accelerator.no_sync with a null context."
# ///
"""Trainer runs the last micro-batch of each step under no_sync

Symptom: a plain `Trainer.train()` ends with no error, but each rank has kept its own gradient and the replicas differ.

Cause: transformers 4.46.2 has the condition for `no_sync` the wrong way round. It skips the reduction for the last
micro-batch of a step, which without accumulation is the only one.

Fix: move to 4.46.3, or turn `no_sync` into a null context so that every backward is reduced.

Note: the report is about FSDP, which goes through the same line.
"""

import argparse
import contextlib
import inspect
import os
import sys

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["always-sync"])
fix = parser.parse_args().fix

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")


class Mean(torch.nn.Module):
    """One SGD step at rate 1 takes `value` to the mean of the labels that the gradient came from."""

    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        return {"loss": (self.value - labels).square().mean() / 2}


known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
args = TrainingArguments(".", per_device_train_batch_size=1, **options)

labels = torch.arange(1.0, ranks + 1)
model, rows = Mean(), [{"labels": label} for label in labels]
trainer = Trainer(model, args, train_dataset=rows)
if fix:
    if not hasattr(trainer, "accelerator"):
        sys.exit("skip: this Trainer has no accelerator")
    trainer.accelerator.no_sync = lambda model: contextlib.nullcontext()
trainer.train()

values = [None] * ranks
dist.all_gather_object(values, model.value.item())
print(f"weight on each rank: got={values} right={[labels.mean().item()] * ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
