# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.7.1", "transformers==4.53.3", "accelerate==1.9.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-07-24T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP054"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# sources = [
#   "https://github.com/huggingface/transformers/issues/34242",
#   "https://github.com/huggingface/transformers/issues/39395",
# ]
# upstream = { report = "https://github.com/huggingface/transformers/issues/34242", fixed-by = "https://github.com/huggingface/transformers/pull/39395" }
# needs = { packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "close(got[0], right[0] * 6 / 11) and close(got[1], right[1] * 6)" }]
#
# [tool.ddp-repros.fixes]
# average-tokens = "Pass average_tokens_across_devices=True."
# weigh-loss = "In compute_loss, scale each rank's loss by its share of the tokens, times the world size."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2"]
# wrong = "min(got) == 0 and max(got) > 0"
# cause = "This Trainer leaves the last micro-batch of every step unreduced (trainer-inverted-no-sync)."
# ///
"""Trainer averages the token loss on each rank, not over the global batch

Symptom: the update differs from that of one process on the same rows. A rank with 1 supervised token counts as much as
a rank with 11: a half each, instead of 1/12 and 11/12.

Cause: each rank divides its loss by its own token count, and DDP then gives every rank the same weight.

Fix: pass `average_tokens_across_devices=True`, which later releases make the default. Before that argument, weigh
the loss yourself.
"""

import argparse
import copy
import inspect
import os
import sys

import torch
import torch.distributed as dist
import transformers
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["average-tokens", "weigh-loss"])
fix = parser.parse_args().fix

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")


class WeighingTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        tokens = inputs["labels"].ne(-100).sum()
        total = tokens.clone()
        dist.all_reduce(total)
        return model(**inputs).loss * tokens / total * ranks


known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
if fix == "average-tokens":
    if "average_tokens_across_devices" not in known:
        sys.exit("skip: this transformers has no average_tokens_across_devices")
    options["average_tokens_across_devices"] = True
args = TrainingArguments(".", per_device_train_batch_size=1, **options)

torch.manual_seed(0)
config = getattr(transformers, "LlamaConfig", transformers.GPTNeoXConfig)  # Llama, where there is one
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = AutoModelForCausalLM.from_config(config(vocab_size=32, **sizes))
ids = torch.arange(3, 27).view(2, 12)
labels = ids.clone()
labels[:, 0] = labels[1, 2:] = -100  # 11 supervised tokens in the first row, 1 in the second
rows = [{"input_ids": x, "labels": y} for x, y in zip(ids, labels)]
single = copy.deepcopy(model)
single(input_ids=ids, labels=labels).loss.backward()

(WeighingTrainer if fix == "weigh-loss" else Trainer)(model, args, train_dataset=rows).train()

# The rows share no token, so the update to a row's embeddings shows how much that row counted.
start = single.get_input_embeddings().weight
update = model.get_input_embeddings().weight.cpu() - start
got, right = ([step[row].norm().item() for row in ids] for step in (update, start.grad))
print(f"update from the long and the short row: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
