# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "transformers==5.27.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP153"
# kind = "error"
# category = "pitfall"
# library = "transformers"
# sources = [
#   "https://github.com/axolotl-ai-cloud/axolotl/issues/884",
#   "https://github.com/modelscope/ms-swift/issues/2777",
# ]
# needs = { nodes = 2, packages = ["accelerate", "transformers"] }
# signature = [{ message = '''Can't find a valid checkpoint at''' }]
# decide = "Does it fail only on the nodes after the first, whose checkpoint folder holds no weights?"
#
# [tool.ddp-repros.fixes]
# save-on-each-node = "Set save_on_each_node=True."
# ///
"""Trainer cannot resume on a second node with no shared storage

Symptom: the checkpoint's folder exists on every node, and all nodes but the first reject it.

Cause: only rank 0 writes the weights. The other ranks create the folder for their random states alone.

Fix: set `save_on_each_node=True`, or save to shared storage.

Note: the script calls only the step of a resume that loads the weights, since other faults lie in the later ones.
"""

import argparse
import inspect
import os

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["save-on-each-node"])
fix = parser.parse_args().fix

rank, ranks, cpu = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
known = inspect.signature(TrainingArguments).parameters
options = {"use_cpu" if "use_cpu" in known else "no_cuda": cpu, "report_to": [], "disable_tqdm": True}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        return {"loss": (self.weight * labels).mean()}


def trainer():
    args = TrainingArguments("run", max_steps=2, save_steps=2, save_on_each_node=bool(fix), **options)
    return Trainer(Model(), args, train_dataset=[{"labels": -1.0}] * 64)


options.update(optim="sgd", learning_rate=0.25, lr_scheduler_type="constant")
trainer().train()
resumed = trainer()
resumed._load_from_checkpoint("run/checkpoint-2")

print(f"weight: got={resumed.model.weight.item()} right={2 * 0.25}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
