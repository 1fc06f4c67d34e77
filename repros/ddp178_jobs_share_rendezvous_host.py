# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP178"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/wenet-e2e/wespeaker/issues/171", "https://github.com/wenet-e2e/wekws/issues/172"]
# needs = { ranks = 1, max-ranks = 2, gpus = 1, backend = "gloo", packages = ["torch>=2.0"] }
# signature = [{ message = 'RendezvousConnectionError: The connection to the C10d store has failed' }]
# decide = "Did another job on this machine, with the same --rdzv_endpoint, end at that moment?"
#
# [tool.ddp-repros.fixes]
# own-port = "Give each job a rendezvous port of its own."
# ///
"""A job dies when an unrelated job on the same rendezvous port ends

Symptom: two jobs on one machine both start and train. When the first ends, the second loses its connection to the C10d
store.

Cause: the first torchrun to open the endpoint hosts the store for every job that names it, whatever their IDs, and
takes it away as it exits.

Fix: give each job its own port, or use `--standalone`.

Note: both launchers are torchrun's own code in forked processes, and their workers are shell commands that wait for a
file.
"""

import argparse
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

from torch.distributed import run

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["own-port"])
fix = parser.parse_args().fix


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start(name, port, seconds):
    flags = ["--rdzv_backend=c10d", f"--rdzv_endpoint=127.0.0.1:{port}", f"--rdzv_id={name}", "--local_addr=127.0.0.1"]
    worker = (
        f"touch {name}.started; until [ -e {name}.stop ]; do sleep 0.05; done; sleep {seconds}; touch {name}.finished"
    )
    arguments = [*flags, "--monitor_interval=0.1", "--no_python", "sh", "-c", worker]
    job = multiprocessing.get_context("fork").Process(target=run.main, args=(arguments,))
    job.start()
    while job.is_alive() and not Path(f"{name}.started").exists():
        time.sleep(0.02)
    return job


os.chdir(tempfile.mkdtemp())
port = free_port()
jobs = {"short": start("short", port, 0)}
jobs["long"] = start("long", free_port() if fix else port, 1.5)
for name, job in jobs.items():
    Path(f"{name}.stop").touch()
    job.join()
    if job.exitcode:
        sys.exit(job.exitcode)

print(f"finished: got={sorted(each.stem for each in Path().glob('*.finished'))} right={sorted(jobs)}")
