# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP009"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# watch = ["unequal-gradients"]
# sources = ["https://github.com/huggingface/transformers/issues/25357"]
# upstream = { report = "https://github.com/pytorch/pytorch/pull/93125" }
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ wrong = "got == [rank + 1] * 3" }]
# explained = [
#   { message = 'Expected to have finished reduction in the prior iteration', when = ["torch<2.1"], cause = "The first step's reduction is missed here too, but this torch notices at the second forward and raises." },
#   { message = 'Expected to mark a variable ready only once', when = ["torch<2"], cause = "This torch's search for unused parameters does not look inside a dataclass either, so it marks the used weight ready before its gradient comes." },
# ]
#
# [tool.ddp-repros.fixes]
# return-dict = "Return a dict from forward, not a plain dataclass."
# find-unused = "Use find_unused_parameters=True instead of static_graph=True."
# ///
"""static_graph with a dataclass output never reduces gradients

Symptom: training runs with no error, but each rank keeps its own gradient at every step.

Cause: with `static_graph=True` the first reduction is started by an autograd node that DDP puts on the output's
tensors. It does not look inside a plain dataclass, so the node is never reached and the first step never ends.

Fix: return a dict or a tuple, or use `find_unused_parameters=True` in place of `static_graph`.
"""

import argparse
import os
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["return-dict", "find-unused"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


@dataclass
class Output:
    loss: torch.Tensor


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used = torch.nn.Linear(1, 1, bias=False)
        self.unused = torch.nn.Linear(1, 1, bias=False)

    def forward(self, x):
        loss = self.used(x).sum()
        return {"loss": loss} if fix == "return-dict" else Output(loss)


batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
single = torch.nn.Linear(1, 1, bias=False).to(device)
single(batch).mean().backward()

model = Model().to(device)
ddp = DistributedDataParallel(model, static_graph=fix != "find-unused", find_unused_parameters=fix == "find-unused")
gradients = []
for _ in range(3):
    model.zero_grad()
    output = ddp(batch[rank])
    (output["loss"] if fix == "return-dict" else output.loss).backward()
    gradients.append(model.used.weight.grad.item())

print(f"gradients: got={gradients} right={[single.weight.grad.item()] * 3}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
