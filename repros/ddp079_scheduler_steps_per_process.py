# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP079"
# kind = "silent"
# category = "pitfall"
# library = "accelerate"
# sources = [
#     "https://github.com/huggingface/accelerate/issues/2142",
#     "https://github.com/huggingface/accelerate/issues/1398",
# ]
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "close(1 - got[1], (1 - right[1]) * ranks) and max(got[4:]) == 0" }]
#
# [tool.ddp-repros.fixes]
# scale-steps = "Multiply the schedule's step count by accelerator.num_processes."
# ///
"""A prepared scheduler advances once for each process

Symptom: on N ranks the schedule runs N times too fast. On two, a linear decay reaches 0 halfway through training.

Cause: a prepared scheduler takes N steps for each call, on the assumption that it was sized from the loader before
sharding. One that was sized from the prepared loader is N times too short.

Fix: multiply the step count by `accelerator.num_processes`.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["scale-steps"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
loader = DataLoader(torch.ones(8 * accelerator.num_processes, 1))
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

total = len(loader) * (accelerator.num_processes if fix else 1)
scheduler = accelerator.prepare(LambdaLR(optimizer.optimizer, lambda step: max(0.0, 1 - step / total)))

rates = []
for batch in loader:
    rates.append(optimizer.param_groups[0]["lr"])
    accelerator.backward(model(batch).sum())
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()

print(f"learning rates: got={rates} right={[1 - step / 8 for step in range(8)]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
