# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.11.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-04-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP120"
# kind = "silent"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/173415", "https://github.com/pytorch/pytorch/issues/174692"]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ wrong = "close(got, rank + 1)" }]
# upstream = { report = "https://github.com/pytorch/pytorch/pull/173415", fixed-by = "https://github.com/pytorch/pytorch/pull/174692" }
#
# [tool.ddp-repros.fixes]
# return-a-dict = "Return the tensor in a dict."
# ///
"""FSDP2 does not reduce gradients behind a dataclass output

Symptom: training runs with no error, and each rank keeps its own gradient.

Cause: FSDP2 hooks its backward onto the tensors that it finds in a module's output, and does not look inside a plain
dataclass.

Fix: return a dict or a tuple, or upgrade.
"""

import argparse
import dataclasses
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["return-a-dict"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

mean = torch.empty(1, device=device)
dist.reduce_scatter_tensor(mean, torch.ones(ranks, device=device), dist.ReduceOp.AVG)
if mean.item() != 1:
    sys.exit("skip: FSDP2 cannot average on this gloo (gloo-reduce-scatter-avg-sums)")


@dataclasses.dataclass
class Output:
    loss: torch.Tensor


class Model(torch.nn.Linear):
    def forward(self, x):
        loss = super().forward(x).sum()
        return {"loss": loss} if fix else Output(loss)


mesh = init_device_mesh(device.type, (ranks,))
model = fully_shard(Model(2, 2, bias=False, device=device), mesh=mesh)
output = model(torch.full((2,), rank + 1.0, device=device))
(output["loss"] if fix else output.loss).backward()

gradient = model.weight.grad
gradient = gradient.to_local() if hasattr(gradient, "to_local") else gradient
print(f"gradient: got={gradient[0, 0].item()} right={(ranks + 1) / 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
