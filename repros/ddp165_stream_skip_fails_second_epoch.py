# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.13.0", "accelerate==1.14.0", "datasets==5.0.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-08-15T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP165"
# kind = "error"
# category = "library-bug"
# library = "accelerate"
# sources = ["https://github.com/huggingface/accelerate/issues/4080"]
# needs = { packages = ["accelerate", "datasets"] }
# signature = [{ message = 'DataSourcesShufflingDisallowed' }]
# upstream = { report = "https://github.com/huggingface/accelerate/issues/4080" }
#
# [tool.ddp-repros.fixes]
# select-first = "Select the rows before making the stream."
# ///
"""A prepared stream with skip() fails in its second epoch

Symptom: the first epoch runs, and the second raises at once.

Cause: accelerate tells the data set each new epoch, which datasets takes as a call to shuffle its shards. `skip` and
`take` forbid that.

Fix: pick the rows before making the stream, or upgrade.
"""

import argparse

import datasets
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["select-first"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
rank, ranks = accelerator.process_index, accelerator.num_processes

table = datasets.Dataset.from_dict({"x": list(range(8))})
stream = table.select(range(4, 8)).to_iterable_dataset() if fix else table.to_iterable_dataset().skip(4)
loader = accelerator.prepare(DataLoader(stream))

epochs = [sorted(accelerator.gather(torch.cat([batch["x"] for batch in loader])).tolist()) for _ in range(2)]
print(f"rows of each epoch: got={epochs} right={[[4, 5, 6, 7]] * 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
