# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP038"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/57776", "https://github.com/pytorch/pytorch/issues/128949"]
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = 'Expected to have finished reduction in the prior iteration before starting a new one' }]
# decide = "Does TORCH_DISTRIBUTED_DEBUG=DETAIL name parameters that forward never uses?"
# in-logs = [{ message = 'has parameters that were not used in producing|which did not receive grad for rank|enable unused parameter detection' }]
#
# [tool.ddp-repros.fixes]
# find-unused = "Pass find_unused_parameters=True."
# ///
"""A parameter that forward never uses stops the second step

Symptom: the first step passes, with unreduced gradients. The second forward says that the last reduction has not
finished.

Cause: a bucket is sent when all its parameters have a gradient, and the unused one never gets any.

Fix: pass `find_unused_parameters=True`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["find-unused"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used = torch.nn.Linear(1, 1, bias=False)
        self.unused = torch.nn.Linear(1, 1, bias=False)

    def forward(self, x):
        return self.used(x)


batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = torch.nn.Linear(1, 1, bias=False).to(device)
single(batch).mean().backward()

model = Model().to(device)
ddp = DistributedDataParallel(model, find_unused_parameters=bool(fix))
for _ in range(2):
    model.zero_grad()
    ddp(batch[rank]).sum().backward()

print(f"gradient: got={model.used.weight.grad.item()} right={single.weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
