# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP075"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = ["https://github.com/huggingface/accelerate/issues/3967"]
# upstream = { report = "https://github.com/huggingface/accelerate/issues/3967" }
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got == 2 * right" }]
#
# [tool.ddp-repros.fixes]
# prepare-once = "Pass each model to prepare once."
# ///
"""Preparing a model twice saves it twice

Symptom: `save_state` writes a second copy of the weights, named `model_1`, which doubles their size on disk.

Cause: the accelerator lists the bare model on the first `prepare` and its DDP wrapper on the second, and saves every
entry of that list. The guard against a second wrapper (prepare-twice-nests-ddp) still adds the entry.

Fix: prepare each model once.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
from accelerate import Accelerator

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["prepare-once"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
directory = [tempfile.mkdtemp() if accelerator.is_main_process else None]
dist.broadcast_object_list(directory)

model = accelerator.prepare(torch.nn.Linear(1, 1))
if not fix:
    model = accelerator.prepare(model)
accelerator.save_state(directory[0])

dist.barrier()
print(f"weight files: got={sum('model' in name for name in os.listdir(directory[0]))} right=1")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
