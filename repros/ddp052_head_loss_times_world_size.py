# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP052"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# sources = ["https://github.com/huggingface/transformers/issues/47688"]
# needs = { max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "close(min(got), right[0] * ranks) and close(max(got), right[0] * ranks)" }]
#
# [tool.ddp-repros.fixes]
# no-loss-kwargs = "Set trainer.model_accepts_loss_kwargs = False."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2"]
# wrong = "not close(min(got), max(got))"
# cause = "This Trainer leaves the last micro-batch of every step unreduced (trainer-inverted-no-sync)."
# ///
"""Trainer multiplies a classification head's loss by the world size

Symptom: with default arguments, the gradients of `BertForSequenceClassification` grow with the number of ranks. Adam
and gradient clipping hide most of it.

Cause: Trainer takes `**kwargs` in a model's `forward` to mean that the loss is divided by `num_items_in_batch`, a count
over all ranks, and multiplies by the world size to undo DDP's averaging. This head ignores the count.

Fix: set `trainer.model_accepts_loss_kwargs = False`.
"""

import argparse
import copy
import inspect
import os

import torch
import torch.distributed as dist
from torch.nn.utils import parameters_to_vector
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-loss-kwargs"])
fix = parser.parse_args().fix

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
args = TrainingArguments(".", per_device_train_batch_size=1, **options)

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
config = BertConfig(vocab_size=32, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes)
model = BertForSequenceClassification(config)
ids, labels = torch.randint(1, 32, (ranks, 6)), torch.arange(ranks) % 2
single = copy.deepcopy(model)
single(input_ids=ids, labels=labels).loss.backward()
start = parameters_to_vector(model.parameters())
right = parameters_to_vector(p.grad for p in single.parameters()).norm().item()

trainer = Trainer(model, args, train_dataset=[{"input_ids": x, "labels": y} for x, y in zip(ids, labels)])
if fix:
    trainer.model_accepts_loss_kwargs = False
trainer.train()

norms = [None] * ranks
dist.all_gather_object(norms, (parameters_to_vector(model.parameters()).cpu() - start).norm().item())
print(f"update norm on each rank: got={norms} right={[right] * ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
