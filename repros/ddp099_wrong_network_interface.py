# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP099"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/EleutherAI/gpt-neox/issues/1147", "https://github.com/mosaicml/diffusion/issues/110"]
# needs = { max-ranks = 8 }
# signature = [
#   { device = "cpu", message = 'Unable to find (address|interface) for: absent0' },
#   { device = "cuda", message = 'Bootstrap : no socket interface found' },
# ]
# in-logs = [{ message = 'Unable to find (address|interface) for: \w|no socket interface found', likely = true }]
#
# [tool.ddp-repros.fixes]
# right-interface = "Name an interface that the node has, and over which the ranks reach each other."
# ///
"""The transport is told to use a network interface that the node lacks

Symptom: the first connection fails, on a job script that worked on another cluster or outside the container.

Cause: `GLOO_SOCKET_IFNAME` or `NCCL_SOCKET_IFNAME` names an interface of some other machine. One that exists, but that
the peers cannot reach, gives a refused connection or a timeout instead.

Fix: choose one from `ip address` that all nodes share.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["right-interface"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"

interface = "lo" if fix else "absent0"
os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
dist.init_process_group(backend)

total = torch.tensor(rank + 1.0, device=device)
dist.all_reduce(total)
print(f"sum: got={total.item()} right={sum(range(1, ranks + 1))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
