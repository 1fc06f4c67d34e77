# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP017"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/192920"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/192920" }
# needs = { device = "cpu" }
# signature = [{ wrong = "rank == 1 and got == [[0, 1], [2, 13], [14, 15]]" }]
#
# [tool.ddp-repros.fixes]
# contiguous = "Broadcast a contiguous copy and write it back."
# ///
"""gloo's broadcast of a strided view overwrites its neighbours

Symptom: no error, but after broadcasting a column of a matrix the receivers have part of the column, and their other
column has changed.

Cause: gloo is given the view's address and length, and copies that much consecutive memory. The repair of gather (see
gloo-gather-strided) left broadcast as it was.

Fix: broadcast a contiguous copy and write it back into the view.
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

original = torch.arange(6.0).view(3, 2)
matrix = original + 10 * rank
right = torch.stack([original[:, 0], matrix[:, 1]], dim=1)

column = matrix[:, 0].contiguous() if fix else matrix[:, 0]
dist.broadcast(column, src=0)
if fix:
    matrix[:, 0] = column

print(f"matrix: got={matrix.tolist()} right={right.tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
