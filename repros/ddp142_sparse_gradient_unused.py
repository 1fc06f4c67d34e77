# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP142"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/80496"]
# needs = { max-ranks = 8, gpus = 1, backend = "gloo" }
# signature = [{ message = 'Expected sparse gradient to be defined' }]
# in-logs = [{ message = 'Expected variable to have sparse gradient' }]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/80496" }
#
# [tool.ddp-repros.fixes]
# dense = "Use dense embeddings."
# ///
"""find_unused_parameters does not cover a sparse embedding

Symptom: the backward fails in a step that leaves one sparse embedding out.

Cause: the reducer fills in zeros for an unused dense parameter. It has nothing of the kind for a sparse one.

Fix: use `sparse=False`, or call every sparse embedding in every step.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["dense"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

model = torch.nn.ModuleList(torch.nn.Embedding(2, 1, sparse=not fix) for _ in range(2))
model.forward = lambda tokens: model[0](tokens).sum()
ddp = DistributedDataParallel(model, find_unused_parameters=True)
ddp(torch.zeros(rank + 1, dtype=torch.long)).backward()

print(f"gradient: got={model[0].weight.grad.to_dense()[0].item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
