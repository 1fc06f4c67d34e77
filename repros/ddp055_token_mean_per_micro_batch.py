# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.3.1", "transformers==4.45.2", "accelerate==1.1.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2024-11-03T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP055"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# sources = [
#   "https://github.com/huggingface/trl/issues/2175",
#   "https://github.com/huggingface/transformers/issues/34191",
# ]
# upstream = { report = "https://github.com/huggingface/transformers/issues/24725", fixed-by = "https://github.com/huggingface/transformers/pull/34191" }
# needs = { min-ranks = 1, max-ranks = 8, packages = ["accelerate", "transformers"] }
# signature = [{ wrong = "close(got[0], right[0] * 6 / 11) and close(got[1], right[1] * 6)" }]
#
# [tool.ddp-repros.fixes]
# one-batch = "Put the rows in one batch instead of accumulating over them."
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==5.3.0"]
# wrong = "close(got[0], right[0] / 2) and close(got[1], right[1] / 2)"
# cause = "This Trainer and its Accelerator both divide by the accumulation steps (accumulation-divided-twice)."
# ///
"""Gradient accumulation averages the means of its micro-batches

Symptom: two accumulated micro-batches give another update than one batch of the same rows. A row with 1 supervised
token counts as much as a row with 11: a half each, instead of 1/12 and 11/12.

Cause: the model divides each micro-batch's loss by that micro-batch's token count, and Trainer gives every micro-batch
the same weight.

Fix: move to transformers 4.46.3 or later, which counts the tokens of the whole step, or use one larger batch.

Note: every rank reads the same two rows, which keeps token-mean-per-rank out of the result.
"""

import argparse
import copy
import inspect
import os

import torch
import torch.distributed as dist
import transformers
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["one-batch"])
fix = parser.parse_args().fix

cuda = torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
batch, accumulation = (2, 1) if fix else (1, 2)
args = TrainingArguments(".", per_device_train_batch_size=batch, gradient_accumulation_steps=accumulation, **options)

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

trainer = Trainer(model, args, train_dataset=rows)
trainer.get_train_dataloader = lambda: DataLoader(rows, batch_size=batch)
trainer.train()

# The rows share no token, so the update to a row's embeddings shows how much that row counted.
start = single.get_input_embeddings().weight
update = model.get_input_embeddings().weight.cpu() - start
got, right = ([step[row].norm().item() for row in ids] for step in (update, start.grad))
print(f"update from the long and the short row: got={got} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
