# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP095"
# kind = "silent"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/boheumd/D-NeRV/issues/1"]
# needs = { gpus = 1, backend = "gloo" }
# signature = [{ wrong = "got == right * ranks" }]
#
# [tool.ddp-repros.fixes]
# no-spawn = "Under torchrun, call the worker's function directly."
# ///
"""A script that spawns its own ranks runs once for each of torchrun's

Symptom: twice as many workers as were asked for, each line of the log twice, and GPUs that run out of memory. Where the
script meets on a fixed port, the copies clash or hang there instead.

Cause: torchrun starts the whole script for each rank, and each copy then starts a full set of workers.

Fix: start such a script with plain `python`, or drop the spawn and take the rank from torchrun.

Note: the workers are forked, which spares their imports, and meet through a file.
"""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-spawn"])
fix = parser.parse_args().fix


def train(number, store):
    dist.init_process_group("gloo", init_method=f"file://{store}" if store else None, rank=number, world_size=ranks)
    Path(f"worker-{rank}-{number}").touch()
    with contextlib.suppress(RuntimeError):  # The peer may have left the barrier, and gone.
        dist.barrier()
    if store:
        os._exit(0)


rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if fix:
    train(rank, None)
else:
    torch.multiprocessing.start_processes(train, (tempfile.mkdtemp() + "/store",), ranks, start_method="fork")
    # Only to count the workers.
    dist.init_process_group("gloo")

workers = torch.tensor(len(list(Path().glob(f"worker-{rank}-*"))))
dist.all_reduce(workers)
print(f"workers that trained: got={workers.item()} right={ranks}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
