# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP032"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# watch = ["unequal-gradients"]
# sources = ["https://github.com/pytorch/pytorch/issues/47562"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "close(got, 8 * (rank + 1) ** 2)" }]
#
# [tool.ddp-repros.fixes]
# add-output = "Add 0 * output.sum() to the loss."
# find-unused = { summary = "Pass find_unused_parameters=True.", helps = false }
# ///
"""A loss that is only a gradient penalty is not reduced

Symptom: the step ends with no error, but each rank keeps its own gradient. A second step would raise the error of
unused-parameter.

Cause: the output depends on the bias and its derivative by the input does not, so the bias gets no gradient and its
bucket is never sent. `find_unused_parameters` searches from the output, where the bias is in use.

Fix: add `0 * output.sum()` to the loss, so that every parameter gets a gradient.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["add-output", "find-unused"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Critic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = torch.nn.Parameter(torch.ones(1)), torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.weight * x * x + self.bias


def penalty(net, x):
    x = x.clone().requires_grad_()
    output = net(x)
    (slope,) = torch.autograd.grad(output.sum(), x, create_graph=True)
    loss = slope.square().mean()
    return loss + 0 * output.sum() if fix == "add-output" else loss


batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = Critic().to(device)
penalty(single, batch).backward()

model = Critic().to(device)
ddp = DistributedDataParallel(model, find_unused_parameters=fix == "find-unused")
penalty(ddp, batch[rank]).backward()

print(f"gradient: got={model.weight.grad.item()} right={single.weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
