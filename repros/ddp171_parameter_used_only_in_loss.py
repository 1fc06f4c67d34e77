# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP171"
# kind = "error"
# category = "pitfall"
# library = "torch"
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ message = 'Expected to mark a variable ready only once.*Parameter at index \d+ (with name \.?temperature )?has been marked as ready twice' }]
# decide = "Is the parameter that the error names used outside forward, as in the loss?"
#
# [tool.ddp-repros.fixes]
# apply-in-forward = "Apply the parameter inside forward."
# ///
"""A parameter that only the loss uses is marked ready twice

Symptom: a learned temperature or loss weight fails in the first backward, with `find_unused_parameters=True`.

Cause: DDP looks for unused parameters from the forward's outputs, and marks this one ready at once. Its real gradient
then marks it again.

Fix: use it inside `forward`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["apply-in-forward"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1, bias=False)
        self.temperature = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return super().forward(x) * self.temperature if fix else super().forward(x)


model = Model().to(device)
ddp = DistributedDataParallel(model, find_unused_parameters=True)
output = ddp(torch.full((1,), rank + 1.0, device=device))
(output if fix else output * model.temperature).sum().backward()

print(f"gradient: got={model.weight.grad.item()} right={2 * (ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
