# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP157"
# kind = "hang"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/123678"]
# needs = { launcher-args = ["--nnodes=1:2", "--rdzv_backend=c10d", "--rdzv_id=job", "--rdzv_conf=last_call_timeout=1"], nodes = [{}, { late = true }], gpus = 1, backend = "gloo" }
# signature = [{ hang = ['in _restart_workers.*in _assign_worker_ranks', 'in next_rendezvous.*in build'] }]
# decide = "Did a node join a running elastic job, after which no worker started again?"
# in-logs = [{ hang = 'Detected \d+ new nodes' }]
# upstream = { reported = false }
#
# [tool.ddp-repros.fixes]
# own-store = { summary = "Set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1.", env = { TORCH_DISABLE_SHARE_RDZV_TCP_STORE = "1" } }
#
# [[tool.ddp-repros.explained]]
# when = ["torch>=2.1,<2.4"]
# signal = "SIGTERM"
# cause = "This torchrun closes the rendezvous when an agent leaves a round, so the job ends in RendezvousClosedError before it can start again."
# ///
"""An elastic job hangs when a second node joins

Symptom: with `--nnodes=1:2`, the first node stops its workers to let the second in, and nothing starts again.

Cause: the agent of rank 0 tells the others where the workers' store is, but only in the round in which it sets that
store up. A node that joins later waits for that address, and the first node for it, until the store's timeout.

Fix: set `TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1`.

Note: the second node starts once the first has a worker. The fix is in the environment: `--fix` changes nothing here.
"""

import argparse
import os
import time

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["own-store"])
parser.parse_args()

# The workers need no torch. One that is alone stands for training that goes on until it is stopped.
if os.environ["WORLD_SIZE"] == "1":
    time.sleep(600)
print(f"world size: got={os.environ['WORLD_SIZE']} right=2")
