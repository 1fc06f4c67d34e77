# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.6.0", "accelerate==1.5.2", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-03-30T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP076"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = [
#     "https://github.com/huggingface/accelerate/issues/3398",
#     "https://github.com/huggingface/accelerate/issues/3459",
# ]
# upstream = { report = "https://github.com/huggingface/accelerate/issues/3398", fixed-by = "https://github.com/huggingface/accelerate/pull/3459" }
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got == 1" }]
#
# [tool.ddp-repros.fixes]
# seeded-generator = "Pass the DataLoader a generator seeded with the run's seed."
# ///
"""A prepared loader shuffles the same way for every seed

Symptom: runs with different seeds see their data in the same order, so the spread between seeds is understated.

Cause: to keep the ranks' shuffles in step, `prepare` gives the sampler a new `torch.Generator`. It does not seed it,
and a new generator always starts from the same state.

Fix: upgrade accelerate, or pass the loader a seeded `generator`.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["seeded-generator"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())


def order(seed):
    set_seed(seed)
    generator = torch.Generator().manual_seed(seed) if fix else None
    loader = accelerator.prepare(DataLoader(range(64), batch_size=2, shuffle=True, generator=generator))
    return tuple(torch.cat(list(loader)).tolist())


# The repeated seed must repeat its order: a shuffle that is merely random is not right either.
seeds = [1, 2, 1]
print(f"distinct orders: got={len({order(seed) for seed in seeds})} right={len(set(seeds))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
