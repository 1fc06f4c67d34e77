# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.9.1", "transformers==4.57.6", "accelerate==1.12.0", "peft==0.18.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-01-18T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP059"
# kind = "error"
# category = "library-bug"
# library = "transformers"
# sources = [
#   "https://github.com/huggingface/peft/issues/137",
#   "https://github.com/huggingface/transformers/issues/26334",
#   "https://github.com/huggingface/transformers/issues/42489",
# ]
# upstream = { report = "https://github.com/huggingface/transformers/issues/42489" }
# needs = { max-ranks = 8, packages = ["accelerate", "transformers", "peft"] }
# signature = [
#   { message = 'element 0 of tensors does not require grad and does not have a grad_fn' },
#   { wrong = "label == 'adapters changed'" },
# ]
# decide = "Gradient checkpointing is on, the embeddings are frozen, and the log warns that none of the inputs have requires_grad=True."
# in-logs = [
#   { message = 'element 0 of tensors does not require grad', context = 'None of the inputs have requires_grad=True', likely = true },
#   { message = 'element 0 of tensors does not require grad|does not have a grad_fn' },
#   { trace = 'None of the inputs have requires_grad=True' },
# ]
#
# [tool.ddp-repros.fixes]
# input-grads = "Call model.enable_input_require_grads() and pass ddp_find_unused_parameters=False."
# train-head = { summary = "Make lm_head trainable too: the error goes, but the adapters never move.", helps = false }
#
# [[tool.ddp-repros.explained]]
# when = ["transformers==4.46.2"]
# wrong = "label == 'replicas equal'"
# cause = "This Trainer leaves the last micro-batch of every step unreduced (trainer-inverted-no-sync)."
# ///
"""Gradient checkpointing cuts LoRA adapters out of the graph

Symptom: the first backward raises `element 0 of tensors does not require grad`. If a layer after the checkpointed ones
is trainable there is no error, and training ends with every `lora_B` still zero.

Cause: a reentrant checkpoint joins the graph only if one of its inputs requires a gradient, and the output of frozen
embeddings does not. peft allows for that only if checkpointing is on before it wraps the model; Trainer turns it on
afterwards.

Fix: call `enable_input_require_grads()`. Pass `ddp_find_unused_parameters=False` too, or reentrant checkpointing
raises `Expected to mark a variable ready only once`.
"""

import argparse
import inspect
import os

import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from torch.nn.utils import parameters_to_vector
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["input-grads", "train-head"])
fix = parser.parse_args().fix

ranks, cuda = int(os.environ["WORLD_SIZE"]), torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")

known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": not cuda, "report_to": [], "disable_tqdm": True}
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
options.update(gradient_checkpointing=True, ddp_find_unused_parameters=fix != "input-grads")
args = TrainingArguments(".", per_device_train_batch_size=1, **options)

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=32, **sizes))
lora = {"r": 2, "lora_alpha": 2, "lora_dropout": 0.0, "target_modules": ["q_proj"], "task_type": "CAUSAL_LM"}
model = get_peft_model(model, LoraConfig(modules_to_save=["lm_head"] if fix == "train-head" else None, **lora))
if fix == "input-grads":
    model.enable_input_require_grads()
start = parameters_to_vector(p for name, p in model.named_parameters() if "lora_B" in name)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(1, 32, (ranks, 6))]
Trainer(model, args, train_dataset=rows).train()

adapters = [p for name, p in model.named_parameters() if "lora_B" in name]
update, updates = parameters_to_vector(adapters).detach().cpu() - start, [None] * ranks
dist.all_gather_object(updates, update)
print(f"adapters changed: got={bool(update.any())} right=True")
print(f"replicas equal: got={all(torch.equal(update, other) for other in updates)} right=True")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
