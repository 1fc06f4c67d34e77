# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP152"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["unequal-optimiser-state"]
# sources = ["https://github.com/facebookresearch/detectron2/issues/1732"]
# needs = { nodes = 2 }
# signature = [{ wrong = "rank == 1 and close(got, 0.7)" }]
#
# [tool.ddp-repros.fixes]
# save-on-each-node = "Save on local rank 0 of every node."
# ///
"""A node that finds no checkpoint resumes with a fresh optimiser

Symptom: after a resume with no shared storage, the replicas drift apart with no error.

Cause: only rank 0's node has the file, and the others take its absence for a first start. Wrapping gives them rank 0's
weights, which hides that their momentum is missing.

Fix: save on every node or to shared storage, or broadcast what rank 0 has loaded.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["save-on-each-node"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


def start_and_step():
    model = torch.nn.Linear(1, 1, bias=False).to(device)
    torch.nn.init.ones_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    if Path("last.pt").exists():
        for part, state in zip((model, optimizer), torch.load("last.pt", map_location=device)):
            part.load_state_dict(state)
    ddp = DistributedDataParallel(model)
    ddp(torch.full((1,), rank + 1.0, device=device)).sum().backward()
    optimizer.step()
    return model, optimizer


model, optimizer = start_and_step()
if int(os.environ["LOCAL_RANK" if fix else "RANK"]) == 0:
    torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
dist.barrier()
model, optimizer = start_and_step()

print(f"weight: got={model.weight.item()} right={1 - 0.1 * 1.5 - 0.1 * (0.9 * 1.5 + 1.5)}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
