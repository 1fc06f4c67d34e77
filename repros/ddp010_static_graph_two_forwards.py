# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.0.1", "numpy<2", "setuptools"]
#
# [tool.uv]
# exclude-newer = "2023-07-16T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP010"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/58111"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/58111", fixed-by = "https://github.com/pytorch/pytorch/pull/103938" }
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ message = 'Your training graph has changed in this iteration' }]
# decide = "Does a step call the wrapper more than once before its backward, with the same parameters used in every step?"
# in-logs = [{ message = 'not compatible with static_graph set to True' }]
#
# [tool.ddp-repros.fixes]
# no-static-graph = "Drop static_graph=True."
# ///
"""static_graph rejects two forwards before one backward

Symptom: backward says that the training graph has changed, although every step is the same.

Cause: DDP counts forwards to tell when the first iteration, in which it records the graph, is over. A second forward
ends that iteration before any backward has been recorded.

Fix: drop `static_graph`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-static-graph"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = torch.nn.Linear(1, 1, bias=False).to(device)
(single(batch) + single(batch)).mean().backward()

model = torch.nn.Linear(1, 1, bias=False).to(device)
ddp = DistributedDataParallel(model, static_graph=not fix)
gradients = []
for _ in range(3):
    model.zero_grad()
    (ddp(batch[rank]) + ddp(batch[rank])).sum().backward()
    gradients.append(model.weight.grad.item())

print(f"gradients: got={gradients} right={[single.weight.grad.item()] * 3}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
