# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP080"
# kind = "silent"
# category = "pitfall"
# library = "accelerate"
# sources = [
#     "https://github.com/huggingface/accelerate/issues/226",
#     "https://github.com/huggingface/accelerate/issues/350",
# ]
# needs = { max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got == right + right[:2 * ranks - 1]" }]
#
# [tool.ddp-repros.fixes]
# gather-for-metrics = "Collect evaluation results with gather_for_metrics."
# ///
"""gather counts the rows that pad the last batch

Symptom: an evaluation covers more rows than the dataset has, and its metric changes with the number of ranks. On two
ranks the ids 0 to 8 come back as 12 rows with a mean of 3.25.

Cause: a prepared loader fills the last round of batches with rows from the start of the dataset, so that every rank
has a whole batch. `gather` returns those repeats too.

Fix: use `gather_for_metrics`, which drops them.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["gather-for-metrics"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
rows = list(range(4 * accelerator.num_processes + 1))
loader = accelerator.prepare(DataLoader(rows, batch_size=2))

gather = accelerator.gather_for_metrics if fix else accelerator.gather
seen = torch.cat([gather(batch) for batch in loader])
print(f"rows: got={seen.tolist()} right={rows}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
