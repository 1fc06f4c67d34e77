# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "torchdata==0.11.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP160"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# watch = ["rows-unseen"]
# sources = ["https://github.com/huggingface/accelerate/issues/4204"]
# needs = { packages = ["accelerate>=0.34", "torchdata"] }
# signature = [{ wrong = "got[0] < right[0] and got[1] == right[1]" }]
# upstream = { report = "https://github.com/huggingface/accelerate/issues/4204" }
#
# [tool.ddp-repros.fixes]
# own-generator = "Give the loader a generator that is seeded alike on every rank."
# no-workers = "Set num_workers=0."
#
# [[tool.ddp-repros.explained]]
# message = "KeyError: '_sampler_iter_yielded'"
# cause = "This accelerate reads a key that the state of a loader with workers does not have."
# ///
"""A stateful loader's first epoch misses rows

Symptom: with `use_stateful_dataloader=True`, workers and a seed for each rank, the first epoch repeats some rows and
never gives others. Later epochs are right.

Cause: `prepare` asks the loader for its state, which starts its workers and draws the first order. That is before
accelerate has made the ranks' generators alike.

Fix: seed the loader's own generator alike on every rank.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["own-generator", "no-workers"])
fix = parser.parse_args().fix

stateful = DataLoaderConfiguration(use_stateful_dataloader=True)
accelerator = Accelerator(cpu=not torch.cuda.is_available(), dataloader_config=stateful)
torch.manual_seed(accelerator.process_index)
generator = torch.Generator().manual_seed(0) if fix == "own-generator" else None
rows, workers = range(32), 0 if fix == "no-workers" else 1
loader = accelerator.prepare(DataLoader(rows, batch_size=4, shuffle=True, generator=generator, num_workers=workers))

epochs = [accelerator.gather(torch.cat(list(loader))).tolist() for _ in range(2)]
print(f"distinct rows in each epoch: got={[len(set(seen)) for seen in epochs]} right={[len(rows)] * 2}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
