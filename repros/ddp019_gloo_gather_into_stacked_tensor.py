# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP019"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/178844"]
# upstream = { report = "https://github.com/pytorch/pytorch/pull/178844" }
# needs = { device = "cpu", max-ranks = 8 }
# signature = [{ message = 'ProcessGroupGloo::allgather: invalid tensor size at index 0', frame = 'all_gather_into_tensor' }]
# explained = [
#   { message = 'no support for _allgather_base in Gloo process group', when = ["torch<2.2"], cause = "This torch's gloo has no all_gather_into_tensor at all (gloo-gather-into-tensor)." },
# ]
# decide = "Does the output have a new leading dimension, with one row for each rank?"
# in-logs = [{ message = 'allgather: invalid tensor size at index 0 \(expected \(([\d, ]+)\), got \(1, \1\)', context = 'all_gather_into_tensor', likely = true }]
#
# [tool.ddp-repros.fixes]
# list-form = "Use the list form of all_gather, into the rows of the output."
# ///
"""gloo's all_gather_into_tensor rejects a stacked output

Symptom: an output with a new leading dimension, one row a rank, raises a size error on gloo. It is a documented form,
and NCCL takes it.

Cause: gloo cuts the output into chunks along its first dimension and wants each to have the input's exact shape. A
chunk of a stacked output has an extra dimension of 1.

Fix: call `all_gather` with the rows of the output.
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

whole = torch.arange(1.0, 3 * ranks + 1).view(ranks, 3)
mine, output = whole[rank].clone(), torch.zeros(ranks, 3)
if fix:
    rows = list(output)
    dist.all_gather(rows, mine)
else:
    dist.all_gather_into_tensor(output, mine)

print(f"gathered: got={output.tolist()} right={whole.tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
