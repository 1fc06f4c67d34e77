# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP041"
# kind = "crash"
# category = "pitfall"
# library = "torch"
# watch = ["collective-shape"]
# sources = ["https://github.com/pytorch/pytorch/issues/156627"]
# needs = { device = "cpu" }
# signature = [{ signal = "SIGABRT", message = 'op\.preamble\.length <= op\.nbytes' }]
# decide = "Do the ranks pass tensors of different sizes to one collective? TORCH_DISTRIBUTED_DEBUG=DETAIL names it."
# in-logs = [
#   { hang = 'OpType=_?ALLGATHER(?!\w*, (NumelIn=1, NumelOut|TensorShape=\[1\]))' },
#   { message = "Received data size doesn't match expected size|differ in the following aspects:.{0,40}Tensor shapes" },
# ]
#
# [tool.ddp-repros.fixes]
# gather-objects = "Use all_gather_object, which exchanges the sizes first."
# ///
"""all_gather of tensors of different sizes aborts on gloo

Symptom: the rank with the shorter tensor dies of SIGABRT inside gloo. Another may first return uninitialised values.

Cause: each rank sizes its outputs like its own input, and nothing compares the sizes across ranks. Gloo's I/O thread
then gets more bytes than it has room for, and throws where nothing can catch.

Fix: use `all_gather_object`, or pad to a common size.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["gather-objects"])
fix = parser.parse_args().fix

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")

parts = [torch.arange(2.0 + source) + 10 * source for source in range(ranks)]
gathered = [torch.zeros_like(parts[rank]) for _ in range(ranks)]
if fix:
    dist.all_gather_object(gathered, parts[rank])
else:
    dist.all_gather(gathered, parts[rank])
# Held to the end: if a gloo thread frees the gather's tensors, destroy_process_group can deadlock with it.
closing = dist.barrier(async_op=True)
closing.wait()

print(f"gathered: got={[part.tolist() for part in gathered]} right={[part.tolist() for part in parts]}")
dist.destroy_process_group()
