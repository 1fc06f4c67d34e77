# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.11.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-04-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP020"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/88245"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/88245", fixed-by = "https://github.com/pytorch/pytorch/pull/165435" }
# needs = { device = "cpu", max-ranks = 8 }
# signature = [{ message = 'gloo does not support alltoall' }, { message = 'Backend gloodoes not support alltoall' }]
# in-logs = [{ message = 'does not support alltoall', decide = "Is the backend gloo, and the call the list form of all_to_all?" }]
#
# [tool.ddp-repros.fixes]
# single = "Concatenate the tensors and use all_to_all_single."
# ///
"""gloo has no list form of all_to_all

Symptom: code that exchanges lists of tensors on NCCL raises when it runs on gloo.

Cause: gloo implements only the form that splits one tensor.

Fix: concatenate the inputs and use `all_to_all_single`.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["single"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

table = torch.arange(1.0, ranks * ranks + 1).view(ranks, ranks)
outgoing = [value.clone() for value in table[rank].split(1)]
if fix:
    sent, received = torch.cat(outgoing), torch.zeros(ranks)
    dist.all_to_all_single(received, sent)
else:
    incoming = [torch.zeros(1) for _ in range(ranks)]
    dist.all_to_all(incoming, outgoing)
    received = torch.cat(incoming)

print(f"received: got={received.tolist()} right={table[:, rank].tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
