# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP125"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = [
#   "https://github.com/pytorch/pytorch/issues/109385",
#   "https://github.com/huggingface/transformers/issues/42436",
# ]
# needs = { packages = ["torch>=2.6"] }
# signature = [{ message = 'got mixed torch\.Tensor and DTensor', frame = 'in encode' }]
# decide = "Is the failing call a method of a sharded module other than forward?"
#
# [tool.ddp-repros.fixes]
# register-method = "Call register_fsdp_forward_method for it."
# ///
"""A method other than forward meets FSDP2's sharded weights

Symptom: `model.generate` or `model.encode` fails on a mix of tensors and DTensors, while `model(...)` works.

Cause: the weights are gathered by hooks round `forward`, which no other method sets off.

Fix: register the method with `register_fsdp_forward_method`.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["register-method"])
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


class Model(torch.nn.Linear):
    def encode(self, x):
        return x @ self.weight.T


model = Model(2, 2, bias=False, device=device)
torch.nn.init.ones_(model.weight)
mesh = init_device_mesh(device.type, (ranks,))
fully_shard(model, mesh=mesh)
if fix:
    register_fsdp_forward_method(model, "encode")

print(f"output: got={model.encode(torch.ones(2, device=device)).tolist()} right={[2.0, 2.0]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
