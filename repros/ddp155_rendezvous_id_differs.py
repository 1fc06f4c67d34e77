# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP155"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = [
#   "https://github.com/pytorch/examples/issues/1254",
#   "https://github.com/ymcui/Chinese-LLaMA-Alpaca-2/issues/274",
# ]
# needs = { launcher-args = ["--rdzv_backend=c10d", "--rdzv_conf=join_timeout=3"], nodes = [{ launcher-args = ["--rdzv_id=4711"] }, { launcher-args = ["--rdzv_id=815"] }] }
# signature = [{ message = 'api\.Rendezvous(Timeout|Connection)Error' }]
# decide = "Is --rdzv_id the same on every node? torchrun logs it as run_id."
#
# [tool.ddp-repros.fixes]
# one-id = { summary = "Give every node the same --rdzv_id.", launcher-args = ["--rdzv_id=job", "--rdzv_conf=join_timeout=100"] }
# ///
"""Nodes with different rendezvous IDs never meet

Symptom: the nodes reach each other, no worker starts, and after ten minutes torchrun raises `RendezvousTimeoutError`.
The other nodes may lose their connection first.

Cause: the ID names the job at the endpoint. With `--rdzv_id=$RANDOM` evaluated on each node, each waits alone for a job
of its own.

Fix: choose the ID once, as from the scheduler's job number.

Note: the wait is cut to 3 s. The fix is on the command line: `--fix` changes nothing here.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["one-id"])
parser.parse_args()

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

total = torch.tensor(rank + 1.0, device=device)
dist.all_reduce(total)
print(f"sum: got={total.item()} right=3.0")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
