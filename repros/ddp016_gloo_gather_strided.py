# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.8.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-09-21T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP016"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/158903"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/74809", fixed-by = "https://github.com/pytorch/pytorch/pull/158903" }
# needs = { device = "cpu" }
# signature = [{ wrong = "got == [[0, 1, 2], [10, 11, 12]]" }]
#
# [tool.ddp-repros.fixes]
# contiguous = "Call .contiguous() on the tensor first."
# ///
"""gloo's gather ignores the strides of its input

Symptom: no error, but gathering a column of a matrix delivers the matrix's first elements instead.

Cause: gloo is given the view's address and length, and reads that much consecutive memory.

Fix: pass a contiguous copy.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["contiguous"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

matrices = [torch.arange(6.0).view(3, 2) + 10 * source for source in range(ranks)]
column = matrices[rank][:, 0]
if fix:
    column = column.contiguous()
gathered = [torch.zeros(3) for _ in range(ranks)] if rank == 0 else None
dist.gather(column, gathered, dst=0)

if rank == 0:
    print(f"columns: got={[part.tolist() for part in gathered]} right={[m[:, 0].tolist() for m in matrices]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
