"""The watched command's process. It keeps this one's terminal, descriptors and process group."""

import os
import signal
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import psutil

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.instack import watcher

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
# The code of a signal that a terminal sends, and sends to the command as well.
_SI_KERNEL = 0x80
# In seconds: for a launcher to end by itself once its ranks have.
_GRACE = 5


def variables(folder: Path, token: str, steps: int | None) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(paths.INSTACK / "startup"), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, watcher.FOLDER: str(folder), watcher.TOKEN: token, watcher.STEPS: str(steps or 0)}


class Command:
    def __init__(self, arguments: Sequence[str], added: dict[str, str], output: TextIO | None) -> None:
        # They stay blocked until this process ends, so that none can cut the report short.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        try:
            self._process = subprocess.Popen(
                arguments,
                env=os.environ | added,
                stdout=output,
                close_fds=False,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
        except (FileNotFoundError, PermissionError) as error:
            hint = f"; write `python {arguments[0]}`, or its launcher" if arguments[0].endswith(".py") else ""
            raise UserError(f"cannot start {arguments[0]}: {error.strerror}{hint}") from None

    def wait(self, seconds: float) -> int | None:
        """Its status as a shell gives it; None while it runs. Meanwhile it gets the signals that are sent here."""
        received = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, seconds)
        if received and received.si_signo != signal.SIGCHLD and received.si_code != _SI_KERNEL:
            self._process.send_signal(received.si_signo)
        status = self._process.poll()
        return 128 - status if status is not None and status < 0 else status

    def stop_all_but(self, spared: Collection[int]) -> list[psutil.Process]:
        """So that no script goes on as if training were done. Returns all its processes."""
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self._process.pid)
            processes = [top, *top.children(recursive=True)]
            ranks = [process for process in processes if process.pid in spared]
            kept = {*ranks, *(child for rank in ranks for child in _children(rank))}
            for process in processes:
                if process not in kept:
                    with suppress(psutil.Error):
                        process.terminate()
            return processes
        return []

    def finish(self, processes: list[psutil.Process]) -> None:
        for process in psutil.wait_procs(processes, timeout=_GRACE)[1]:
            with suppress(psutil.Error):
                process.kill()


def _children(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []
