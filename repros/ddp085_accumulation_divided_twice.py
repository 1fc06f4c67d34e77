# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.10.0", "transformers==5.3.0", "accelerate==1.13.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-03-15T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP085"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# sources = []
# upstream = { reported = false }
# needs = { min-ranks = 1, max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "close(min(got), right[0] / 4) and close(max(got), right[0] / 4)" }]
#
# [tool.ddp-repros.fixes]
# accelerator-one-step = "Set trainer.accelerator.gradient_accumulation_steps = 1."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2"]
# wrong = "not close(min(got), max(got))"
# cause = "This Trainer leaves the last micro-batch of every step unreduced (trainer-inverted-no-sync)."
# ///
"""Trainer divides the loss by the accumulation steps twice

Symptom: with 4 accumulation steps, a plain Trainer takes steps 4 times too small. Adam and clipping hide most of it.

Cause: Trainer scales the loss for the whole step itself, and also gives its Accelerator the number of accumulation
steps, by which `Accelerator.backward` divides again.

Fix: set `trainer.accelerator.gradient_accumulation_steps = 1` before training.
"""

import argparse
import copy
import inspect
import os
import sys

import torch
import torch.distributed as dist
import transformers
from torch.nn.utils import parameters_to_vector
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["accelerator-one-step"])
fix = parser.parse_args().fix

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
args = TrainingArguments(".", per_device_train_batch_size=1, gradient_accumulation_steps=4, **options)

torch.manual_seed(0)
config = getattr(transformers, "LlamaConfig", transformers.GPTNeoXConfig)  # Llama, where there is one
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = AutoModelForCausalLM.from_config(config(vocab_size=32, **sizes))
ids = torch.randint(1, 32, (4 * ranks, 6))
labels = ids.clone()
labels[:, 0] = -100  # never predicted, yet some releases would count it as a token
single = copy.deepcopy(model)
single(input_ids=ids, labels=labels).loss.backward()
start = parameters_to_vector(model.parameters())
right = parameters_to_vector(p.grad for p in single.parameters()).norm().item()

trainer = Trainer(model, args, train_dataset=[{"input_ids": x, "labels": y} for x, y in zip(ids, labels)])
if fix:
    if not hasattr(trainer, "get_batch_samples"):
        sys.exit("skip: this Trainer does not scale the loss for a whole step itself")
    trainer.accelerator.gradient_accumulation_steps = 1
trainer.train()

norms = [None] * ranks
dist.all_gather_object(norms, (parameters_to_vector(model.parameters()).cpu() - start).norm().item())
print(f"update norm on each rank: got={norms} right={[right] * ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
