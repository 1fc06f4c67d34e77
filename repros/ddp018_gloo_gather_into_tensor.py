# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.1.2", "numpy<2", "setuptools"]
#
# [tool.uv]
# exclude-newer = "2023-12-16T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP018"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/104681", "https://github.com/pytorch/pytorch/issues/178844"]
# upstream = { reported = false }
# needs = { device = "cpu", max-ranks = 8 }
# signature = [{ message = 'no support for _allgather_base in Gloo process group' }]
# in-logs = [{ message = 'does not support _allgather_base', decide = "Is the backend gloo?" }]
#
# [tool.ddp-repros.fixes]
# list-form = "Use the list form of all_gather, into chunks of the output."
# ///
"""gloo has no all_gather_into_tensor

Symptom: code that gathers into one tensor on NCCL raises when it runs on gloo.

Cause: gloo implements only the list form of all_gather.

Fix: call `all_gather` with chunks of the output, which share its memory.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["list-form"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

whole = torch.arange(1.0, 3 * ranks + 1)
mine, output = whole.chunk(ranks)[rank].clone(), torch.zeros(3 * ranks)
if fix:
    chunks = list(output.chunk(ranks))
    dist.all_gather(chunks, mine)
else:
    dist.all_gather_into_tensor(output, mine)

print(f"gathered: got={output.tolist()} right={whole.tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
