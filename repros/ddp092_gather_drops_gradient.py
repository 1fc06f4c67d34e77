# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP092"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/lightly-ai/lightly/issues/1528"]
# needs = { max-ranks = 8 }
# signature = [{ wrong = "close(got * ranks, right)" }]
#
# [tool.ddp-repros.fixes]
# sum-in-backward = "All-reduce the incoming gradients before taking the rank's own part."
# ///
"""A hand-written differentiable gather gives 1/N of the gradient

Symptom: a contrastive loss over gathered embeddings trains more slowly on N ranks than on one.

Cause: the gather's backward keeps the gradient of this rank's loss alone. The other ranks' losses depend on these
embeddings too, and DDP then averages where a sum was due.

Fix: sum the incoming gradients over the ranks in the backward.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["sum-in-backward"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx, own):
        parts = [torch.empty_like(own) for _ in range(ranks)]
        dist.all_gather(parts, own)
        return torch.stack(parts)

    @staticmethod
    def backward(ctx, gradients):
        gradients = gradients.contiguous().clone()
        if fix:
            dist.all_reduce(gradients)
        return gradients[rank]


def loss_of(embeddings):
    return (embeddings @ embeddings.T).mean()


model = torch.nn.Linear(1, 1, bias=False).to(device)
torch.nn.init.ones_(model.weight)
x = torch.full((1,), rank + 1.0, device=device)
single = copy.deepcopy(model)
loss_of(single(torch.arange(1.0, ranks + 1, device=device).unsqueeze(1))).backward()

ddp = DistributedDataParallel(model)
loss_of(Gather.apply(ddp(x))).backward()

print(f"gradient: got={model.weight.grad.item()} right={single.weight.grad.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
