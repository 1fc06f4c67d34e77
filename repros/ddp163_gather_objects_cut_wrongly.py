# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "accelerate==1.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP163"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = [
#   "https://github.com/huggingface/accelerate/issues/2537",
#   "https://github.com/huggingface/transformers/issues/43395",
# ]
# needs = { packages = ["accelerate>=0.23"] }
# signature = [{ wrong = "got == [['p4', 'p0']]" }]
#
# [tool.ddp-repros.fixes]
# one-list-a-call = "Gather each list by a call of its own."
#
# [[tool.ddp-repros.explained]]
# when = ["accelerate<0.30"]
# wrong = "got[0][:2] == ['p4', 'p0'] and len(got) > 1"
# cause = "This accelerate cuts no padding off gathered objects at all."
# ///
"""gather_for_metrics cuts a tuple of lists by its members, not by rows

Symptom: in the last batch, padding rows stay among the predictions and the references are lost.

Cause: objects are gathered into one flat list, here of the tuple's members. The padding is then cut off that list, as
if each member were a row.

Fix: gather each list by itself.
"""

import argparse

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["one-list-a-call"])
fix = parser.parse_args().fix

accelerator = Accelerator(cpu=not torch.cuda.is_available())
rank, ranks = accelerator.process_index, accelerator.num_processes

for batch in accelerator.prepare(DataLoader(range(5), batch_size=2)):
    predictions, references = ([f"{kind}{row}" for row in batch.tolist()] for kind in "pr")
    if fix:
        gathered = [accelerator.gather_for_metrics(predictions), accelerator.gather_for_metrics(references)]
    else:
        gathered = accelerator.gather_for_metrics((predictions, references))

print(f"the last batch: got={list(gathered)} right={[['p4'], ['r4']]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
