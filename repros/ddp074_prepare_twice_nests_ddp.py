# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.11.0", "accelerate==1.13.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-04-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP074"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = ["https://github.com/huggingface/accelerate/issues/3967"]
# upstream = { report = "https://github.com/huggingface/accelerate/issues/3967", fixed-by = "https://github.com/huggingface/accelerate/pull/3977" }
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got == ['module.module.weight']" }]
# decide = "Does accelerator.prepare get the same model twice?"
# in-logs = [{ message = 'key\(s\) in state_dict: "module\.module\.' }]
#
# [tool.ddp-repros.fixes]
# prepare-once = "Pass each model to prepare once."
# ///
"""Preparing a model twice wraps it in DDP twice

Symptom: the keys of the state dict start with `module.module.`, and `model.module` is not the model.

Cause: `prepare` does not recognise a model that it has already wrapped, and puts a second DDP round the first.

Fix: prepare each model once. From 1.14, accelerate returns a prepared model as it is.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["prepare-once"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
plain = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(accelerator.device))

model = accelerator.prepare(torch.nn.Linear(1, 1, bias=False))
if not fix:
    model = accelerator.prepare(model)

print(f"keys: got={list(model.state_dict())} right={list(plain.state_dict())}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
