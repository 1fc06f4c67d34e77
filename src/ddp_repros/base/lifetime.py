"""Tie processes and folders to this process's life, so that even SIGKILL leaves nothing behind."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
# It reads nothing from a process that was killed. Whoever writes there may take a moment to follow.
_JANITOR = """
import sys
if not sys.stdin.read(1):
    import shutil, time
    for pause in (0.2, 1):
        time.sleep(pause)
        shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


def die_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends. The ranks follow, by their lifeline."""
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def dying_with_us() -> Callable[[], None]:
    """For a subprocess's preexec_fn."""
    return partial(die_with, os.getpid())


@contextmanager
def removed_if_killed(folder: Path, holding: Sequence[int] = ()) -> Iterator[None]:
    """The locks of `holding` stay held until the folder has gone."""
    janitor = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _JANITOR, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=holding,
        start_new_session=True,
    )
    try:
        yield
    finally:
        janitor.communicate(b".")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # A repro's TMPDIR lies in here, and multiprocessing puts sockets there, whose paths hold 107 bytes.
    parent = None if len(tempfile.gettempdirb()) <= 40 else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="ddp-", dir=parent, ignore_cleanup_errors=True) as name,
        removed_if_killed(Path(name)),
    ):
        yield Path(name)
