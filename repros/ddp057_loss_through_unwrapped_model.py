# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP057"
# kind = "silent"
# category = "pitfall"
# library = "transformers"
# watch = ["forward-past-wrapper"]
# sources = ["https://github.com/huggingface/accelerate/issues/3285"]
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "close(min(got), 1) and close(max(got), ranks) and close(sum(got), sum(right))" }]
#
# [tool.ddp-repros.fixes]
# call-argument = "Run the forward through compute_loss's model argument, not self.model."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2"]
# wrong = "close(min(got), 1) and close(max(got), ranks) and close(sum(got), sum(right))"
# cause = "This Trainer leaves the last micro-batch of every step unreduced (trainer-inverted-no-sync)."
# ///
"""A compute_loss that calls self.model leaves gradients unreduced

Symptom: training runs with no error, but each rank learns from its own rows alone and the replicas drift apart.

Cause: `compute_loss` is given the DDP wrapper as `model`; `self.model` is the module inside it. A forward that goes
round the wrapper never arms the reducer. The swap is a tempting repair for compute-loss-reads-wrapper.

Fix: take attributes from `self.model`, and run the forward through `model`.
"""

import argparse
import inspect
import os

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["call-argument"])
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


class CustomTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        forward = model if fix else self.model
        return forward(**inputs)["loss"]


known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
args = TrainingArguments(".", per_device_train_batch_size=1, **options)

labels = torch.arange(1.0, ranks + 1)
model, rows = Mean(), [{"labels": label} for label in labels]
CustomTrainer(model, args, train_dataset=rows).train()

values = [None] * ranks
dist.all_gather_object(values, model.value.item())
print(f"weight on each rank: got={values} right={[labels.mean().item()] * ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
