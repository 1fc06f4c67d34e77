# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.7.1", "transformers==4.53.3", "accelerate==1.9.0", "peft==0.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-07-24T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP061"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# sources = [
#   "https://github.com/huggingface/transformers/issues/33420",
#   "https://github.com/huggingface/transformers/issues/38130",
# ]
# upstream = { report = "https://github.com/huggingface/transformers/issues/33420" }
# needs = { min-ranks = 1, max-ranks = 8, packages = ["accelerate", "transformers", "peft"] }
# signature = [{ wrong = "got == None" }]
# decide = "Is the model a PeftModel, and is trainer.label_names empty?"
# in-logs = [
#   { message = "KeyError: 'eval_loss'|is set to 'eval_loss', which is not found" },
#   { trace = 'No label_names provided' },
# ]
#
# [tool.ddp-repros.fixes]
# label-names = "Pass label_names=['labels']."
# ///
"""Trainer reports no eval_loss for a PeftModel

Symptom: `evaluate()` returns timings and no `eval_loss`. Some releases warn `No label_names provided`.

Cause: Trainer looks for the names of the labels in the signature of the model's `forward`. With no `task_type`, peft
returns a plain `PeftModel`, whose `forward` takes only `*args` and `**kwargs`, so the batches seem to have no labels.

Fix: pass `label_names=["labels"]`.

Note: the cause does not involve DDP; one rank shows it too.
"""

import argparse
import inspect
import os

import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["label-names"])
fix = parser.parse_args().fix

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(per_device_eval_batch_size=1, remove_unused_columns=False)
args = TrainingArguments(".", label_names=["labels"] if fix else None, **options)

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=32, **sizes))
model = get_peft_model(model, LoraConfig(r=2, lora_alpha=2, lora_dropout=0.0, target_modules=["q_proj"]))
ids = torch.randint(1, 32, (ranks, 6))
labels = ids.clone()
labels[:, 0] = -100  # never predicted, yet some releases would count it as a token
right = model(input_ids=ids, labels=labels).loss.item()

metrics = Trainer(model, args).evaluate([{"input_ids": x, "labels": y} for x, y in zip(ids, labels)])

print(f"eval_loss: got={metrics.get('eval_loss')} right={right}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
