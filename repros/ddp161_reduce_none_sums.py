# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP161"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = ["https://github.com/huggingface/accelerate/issues/4282"]
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got == ranks * (ranks + 1) / 2" }]
# upstream = { report = "https://github.com/huggingface/accelerate/pull/4282" }
#
# [tool.ddp-repros.fixes]
# no-call = "Leave the call out where no reduction is wanted."
# ///
"""accelerator.reduce sums when asked for no reduction

Symptom: with `reduction="none"`, each rank gets the sum over all ranks in place of its own value.

Cause: the function always all-reduces, and looks at the argument only to decide whether to divide.

Fix: leave the call out.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-call"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
rank, ranks = accelerator.process_index, accelerator.num_processes

value = torch.tensor(rank + 1.0, device=accelerator.device)
result = value if fix else accelerator.reduce(value, reduction="none")

print(f"value: got={result.item()} right={rank + 1}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
