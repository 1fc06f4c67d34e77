# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "transformers==5.27.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP158"
# kind = "silent"
# category = "library-bug"
# library = "transformers"
# sources = ["https://github.com/huggingface/transformers/issues/48690"]
# needs = { max-ranks = 8, packages = ["accelerate", "transformers>=4.36"] }
# signature = [{ wrong = "close(got, right * ranks, 1e-3)" }]
# upstream = { report = "https://github.com/huggingface/transformers/issues/48690" }
#
# [tool.ddp-repros.fixes]
# no-token-average = "Set average_tokens_across_devices=False."
# ///
"""Trainer multiplies a mixture of experts' router loss by the world size

Symptom: the load-balancing loss weighs N times its coefficient on N ranks.

Cause: Trainer divides the token loss by a count over all ranks, and multiplies the whole loss by the world size to undo
DDP's averaging. The router loss was never divided.

Fix: set `average_tokens_across_devices=False`.

Note: the head is zero, so that the token loss sends no gradient to the router.
"""

import argparse
import copy
import inspect
import os

import torch
import torch.distributed as dist
from transformers import MixtralConfig, MixtralForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-token-average"])
fix = parser.parse_args().fix

rank, ranks, cpu = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": cpu, "report_to": [], "disable_tqdm": True}

if "average_tokens_across_devices" in known:
    options["average_tokens_across_devices"] = not fix
options.update(optim="sgd", learning_rate=1.0, max_grad_norm=0, max_steps=1, save_strategy="no")
args = TrainingArguments(".", per_device_train_batch_size=1, ddp_find_unused_parameters=True, **options)

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
experts = {"num_local_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 1.0}
model = MixtralForCausalLM(MixtralConfig(vocab_size=32, num_key_value_heads=2, use_cache=False, **sizes, **experts))
torch.nn.init.zeros_(model.lm_head.weight)
name = next(name for name, _ in model.named_parameters() if name.endswith(".gate.weight"))
ids, single = torch.randint(1, 32, (7,)), copy.deepcopy(model)
single(input_ids=ids[None], labels=ids[None]).loss.backward()

Trainer(model, args, train_dataset=[{"input_ids": ids, "labels": ids}] * ranks).train()

before = single.get_parameter(name)
update = (model.get_parameter(name).cpu() - before).norm().item()
print(f"the router's update: got={update} right={before.grad.norm().item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
