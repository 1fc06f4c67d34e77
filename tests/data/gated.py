# /// script
# [tool.ddp-repros]
# id = "DDP900"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://example.org/1"]
# signature = [{ wrong = "got == 1" }]
# fixes = { reduce = "Add up the ranks' values." }
# ///
"""A sum that stays local. Its fix waits while the file $GATE exists, which holds a run at a known cell."""

import os
import pathlib
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total, gate = torch.ones(1), pathlib.Path(os.environ["GATE"])
if "--fix" in sys.argv:
    while gate.exists():
        gate.with_suffix(".reached").write_text(str(os.getpid()))
        time.sleep(0.1)
    dist.all_reduce(total)
print(f"sum: got={total.item()} right=2")
dist.barrier()
