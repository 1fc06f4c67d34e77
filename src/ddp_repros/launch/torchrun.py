"""Real torchrun, with flags that every release since 1.13 takes."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from ddp_repros import paths
from ddp_repros.launch.observation import Launch

ADDRESS = "127.0.0.1"


def bridge(torch: str) -> list[str]:
    """On Python 3.11, torch 1.x cannot parse its own default for these two. Naming an absent rank means the same."""
    return ["--redirects=9:1", "--tee=9:1"] if torch.startswith("1.") else []


class Torchrun:
    def __init__(self, launch: Launch, folder: Path, cwd: Path, port: int, variables: dict[str, str]) -> None:
        module = "torch.distributed.run" if launch.launcher == "torchrun" else launch.launcher
        # Not --standalone, which has one fixed port up to 2.0.1; and the monitor interval is 5 s up to 2.3.1.
        flags = [
            f"--nproc_per_node={launch.ranks}",
            f"--master_addr={ADDRESS}",
            f"--master_port={port}",
            "--monitor_interval=0.1",
            *bridge(launch.torch),
            *launch.launcher_arguments,
        ]
        with open(folder / "launcher.out", "wb") as output:
            self._process = subprocess.Popen(
                [launch.python, "-m", module, *flags, paths.INSTACK / "rank.py", *launch.arguments],
                env=launch.variables | variables | {"DDP_REPROS_CELL": str(folder)},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        # Turns readable when the launcher ends; never, where the kernel has no pidfd, and then polling sees it.
        self.descriptor: int | None = None
        with suppress(OSError, AttributeError):
            self.descriptor = os.pidfd_open(self._process.pid)

    def poll(self) -> int | None:
        return self._process.poll()

    def close(self) -> None:
        """The lifeline is already cut, which ends the ranks; this ends their launcher."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        if self.descriptor is not None:
            os.close(self.descriptor)
