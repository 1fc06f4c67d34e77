# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP147"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/meta-pytorch/torchrec/issues/4601"]
# needs = { max-ranks = 8, gpus = 1 }
# signature = [{ message = 'Global rank 0 is not part of group', frame = 'in broadcast' }]
# in-logs = [{ message = 'Global rank \d+ is not part of group' }]
#
# [tool.ddp-repros.fixes]
# global-source = "Translate the source with dist.get_global_rank."
# ///
"""broadcast's src is a global rank, even within a subgroup

Symptom: code that broadcasts from rank 0 of each node's group works on one node, and fails on all others.

Cause: `src` counts in the whole job, whichever group is given.

Fix: pass `dist.get_global_rank(group, 0)`.

Note: each rank has a group of its own, which stands for its node's.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["global-source"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

group = [dist.new_group([each]) for each in range(ranks)][rank]
value = torch.tensor(rank + 1.0, device=device)
dist.broadcast(value, src=dist.get_global_rank(group, 0) if fix else 0, group=group)

print(f"value: got={value.item()} right={rank + 1}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
