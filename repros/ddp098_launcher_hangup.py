# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP098"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/yandex-research/invertible-cd/issues/5"]
# needs = { ranks = 1, max-ranks = 2, gpus = 1, backend = "gloo" }
# signature = [{ message = 'SignalException: Process \d+ got signal: 1\b' }]
# in-logs = [{ message = 'got signal: 1\b|Received (1|Signals\.SIGHUP) death signal|closing signal SIGHUP', likely = true }]
#
# [tool.ddp-repros.fixes]
# own-session = "Start torchrun in a session of its own, as setsid and tmux do."
# ///
"""torchrun stops the job when the terminal closes, even under nohup

Symptom: a job that was left running dies when its shell ends, with "got signal: 1".

Cause: `nohup` only sets SIGHUP to be ignored. torchrun installs a handler of its own over that, and stops its workers
when the shell passes the hangup on.

Fix: start it with `setsid`, or inside tmux or screen.

Note: a forked process stands for the shell, and runs torchrun's own code under what `nohup` sets. The worker is a shell
command, and needs no torch.
"""

import argparse
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

from torch.distributed import run

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["own-session"])
fix = parser.parse_args().fix


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if fix:
        os.setsid()
    flags = [f"--master_port={free_port()}", "--monitor_interval=0.1", "--redirects=9:1", "--tee=9:1", "--no_python"]
    run.main([*flags, "sh", "-c", "touch started; until [ -e closed ]; do sleep 0.1; done; sleep 0.3; touch finished"])


def shell():
    os.setpgid(0, 0)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    job = fork.Process(target=torchrun)
    job.start()
    while job.is_alive() and not Path("started").exists():
        time.sleep(0.02)
    os.killpg(0, signal.SIGHUP)
    Path("closed").touch()
    job.join()
    sys.exit(job.exitcode)


os.chdir(tempfile.mkdtemp())
fork = multiprocessing.get_context("fork")
terminal = fork.Process(target=shell)
terminal.start()
terminal.join()
if terminal.exitcode:
    sys.exit(terminal.exitcode)
print(f"the worker finished: got={Path('finished').exists()} right=True")
