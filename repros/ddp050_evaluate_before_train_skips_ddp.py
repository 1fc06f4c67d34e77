# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP050"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# watch = ["no-wrapper"]
# sources = ["https://github.com/huggingface/accelerate/issues/3977"]
# upstream = { reported = false }
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "not got[0] and close(min(got[1:]), 1) and close(max(got[1:]), ranks) and close(sum(got[1:]), sum(right[1:]))" }]
#
# [tool.ddp-repros.fixes]
# clear-mark = "Set model._is_accelerate_prepared = False between evaluate() and train()."
# eval-on-start = "Drop the call to evaluate() and pass eval_on_start=True."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2"]
# wrong = "got[0] and close(min(got[1:]), 1) and close(max(got[1:]), ranks) and close(sum(got[1:]), sum(right[1:]))"
# cause = "This Trainer leaves the last micro-batch of every step unreduced (trainer-inverted-no-sync)."
# ///
"""Trainer.evaluate() before train() leaves the model out of DDP

Symptom: training runs with no error, but `trainer.model_wrapped` is the bare model and each rank learns from its own
rows alone.

Cause: evaluation prepares the model without a wrapper, and accelerate marks it as prepared. When training prepares it
again, accelerate's guard against double wrapping sees the mark and hands the model back as it is.

Fix: clear the mark before training, or let `eval_on_start=True` evaluate once the model is wrapped.

Note: the source is the change that added the guard, not a report of this failure.
"""

import argparse
import inspect
import os
import sys

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["clear-mark", "eval-on-start"])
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
if fix == "eval-on-start":
    if "eval_on_start" not in known:
        sys.exit("skip: this transformers has no eval_on_start")
    options["eval_on_start"] = True
args = TrainingArguments(".", per_device_train_batch_size=1, **options)

labels = torch.arange(1.0, ranks + 1)
model, rows = Mean(), [{"labels": label} for label in labels]
trainer = Trainer(model, args, train_dataset=rows, eval_dataset=rows)
if fix != "eval-on-start":
    trainer.evaluate()
if fix == "clear-mark":
    model._is_accelerate_prepared = False
trainer.train()

wrapped, values = isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel), [None] * ranks
dist.all_gather_object(values, model.value.item())
print(f"wrapped and weight on each rank: got={[wrapped, *values]} right={[True] + [labels.mean().item()] * ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
