# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.3.1", "accelerate==1.1.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2024-11-03T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP167"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = ["https://github.com/huggingface/accelerate/issues/4052"]
# needs = { packages = ["accelerate>=0.20"] }
# signature = [{ wrong = "rank == 1 and got == ['only']" }]
# upstream = { report = "https://github.com/huggingface/accelerate/issues/3393", fixed-by = "https://github.com/huggingface/accelerate/pull/4052" }
#
# [tool.ddp-repros.fixes]
# slice = "Take the rank's share by slicing, or upgrade."
# ///
"""split_between_processes hands a spare rank the last item again

Symptom: with fewer items than ranks, the last one is worked on, and reported, more than once.

Cause: a rank whose share would start past the end is given the last item, even with no padding asked for.

Fix: slice the list yourself, or upgrade.
"""

import argparse
import contextlib

import torch
import torch.distributed as dist
from accelerate import Accelerator

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["slice"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
rank, ranks = accelerator.process_index, accelerator.num_processes

prompts = ["only"]
split = contextlib.nullcontext(prompts[rank::ranks]) if fix else accelerator.split_between_processes(prompts)
with split as share:
    print(f"share: got={share} right={[['only'], []][rank]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
