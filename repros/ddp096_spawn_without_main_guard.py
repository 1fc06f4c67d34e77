# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP096"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/Lightning-AI/pytorch-lightning/issues/10701"]
# needs = { ranks = 1, max-ranks = 2, gpus = 1, backend = "gloo" }
# signature = [{ message = 'An attempt has been made to start a new process before the\s+current process has finished its bootstrapping phase' }]
#
# [tool.ddp-repros.fixes]
# main-guard = "Call spawn under if __name__ == '__main__'."
# ///
"""A spawned worker runs the script's top level again

Symptom: each worker dies at once, with Python's advice about `freeze_support()`.

Cause: a spawned process imports the main script to find its function. With no guard, that import reaches the call of
`spawn` again.

Fix: put the call under `if __name__ == "__main__":`.

Note: the script passes on the worker's exit status, so that the worker's message ends the log.
"""

import argparse
import os
import sys
import tempfile

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["main-guard"])
fix = parser.parse_args().fix


def train(number, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=number, world_size=1)
    total = torch.tensor(3.0)
    dist.all_reduce(total)
    print(f"sum: got={total.item()} right=3.0", flush=True)
    os._exit(0)


if __name__ == "__main__" or not fix:
    try:
        torch.multiprocessing.spawn(train, (tempfile.mkdtemp() + "/store",))
    except torch.multiprocessing.ProcessExitedException as error:
        sys.exit(error.exit_code)
