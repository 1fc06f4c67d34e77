# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.13.0", "accelerate==1.14.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-08-15T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP072"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = ["https://github.com/huggingface/accelerate/issues/4071"]
# upstream = { fixed-by = "https://github.com/huggingface/accelerate/pull/4071" }
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got == [3, 4] and right == [7, 8]" }]
#
# [tool.ddp-repros.fixes]
# set-epoch-after = "Call set_epoch on the loader that skip_first_batches returns."
#
# [[tool.ddp-repros.explained]]
# cause = "In this accelerate, set_epoch on a sharded loader never reaches the sampler, with or without skipping."
# when = ["accelerate==0.25.0"]
# wrong = "got == [3, 4] and right == [7, 8]"
# ///
"""skip_first_batches goes back to epoch 0

Symptom: after `loader.set_epoch(1)`, the loader returned by `skip_first_batches` yields the rest of epoch 0.

Cause: `skip_first_batches` builds a new loader without the old one's epoch counter. When iteration starts, the new
loader sets the sampler's epoch from its own counter, which is 0.

Fix: upgrade accelerate, or call `set_epoch` on the returned loader.
"""

import argparse
import inspect
import sys

import accelerate
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["set-epoch-after"])
fix = parser.parse_args().fix

if not hasattr(accelerate.data_loader, "SeedableRandomSampler"):
    sys.exit("skip: this accelerate has no seedable sampler")
# Releases with the sampler but no DataLoaderConfiguration take it as an argument, or always use it.
options = {}
if hasattr(accelerate, "DataLoaderConfiguration"):
    options["dataloader_config"] = accelerate.DataLoaderConfiguration(use_seedable_sampler=True)
elif "use_seedable_sampler" in inspect.signature(accelerate.Accelerator).parameters:
    options["use_seedable_sampler"] = True
accelerator = accelerate.Accelerator(cpu=not torch.cuda.is_available(), **options)


def new_loader():
    torch.manual_seed(0)
    return accelerator.prepare(DataLoader(range(4 * 8 * accelerator.num_processes), batch_size=8, shuffle=True))


# An epoch is four steps. Each resumed batch is named by the step at which the uninterrupted run met it.
loader = new_loader()
uninterrupted = [batch for _ in range(2) for batch in loader]
step_of = {tuple(batch.tolist()): step for step, batch in enumerate(uninterrupted, 1)}

loader = new_loader()
loader.set_epoch(1)
resumed = accelerate.skip_first_batches(loader, 2)
if fix:
    resumed.set_epoch(1)

print(f"batches after resuming: got={[step_of.get(tuple(batch.tolist())) for batch in resumed]} right={[7, 8]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
