"""Real torchrun, with flags that every release since 1.13 takes; or plain Python in its place."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ddp_repros.base import paths
from ddp_repros.instack import old_torch
from ddp_repros.launch.observation import Launch, Node

ADDRESS = "127.0.0.1"


def node_flags(number: int, nodes: int) -> list[str]:
    return [f"--nnodes={nodes}", f"--node_rank={number}"] if nodes > 1 else []


def _command(launch: Launch, number: int, node: Node, port: int) -> list[str | Path]:
    script: list[str | Path] = [paths.INSTACK / "rank.py", *node.arguments]
    if launch.launcher == "python":
        return [launch.python, "-u", *script]
    module = "torch.distributed.run" if launch.launcher == "torchrun" else launch.launcher
    # Not --standalone, which has one fixed port up to 2.0.1.
    flags = [
        *node_flags(number, len(launch.nodes)),
        f"--nproc_per_node={node.ranks}",
        f"--master_addr={ADDRESS}",
        f"--master_port={port}",
        # The same place, for a header that chooses another kind of rendezvous.
        *([f"--rdzv_endpoint={ADDRESS}:{port}"] if len(launch.nodes) > 1 else []),
        old_torch.MONITOR_OFTEN,
        # Otherwise a dynamic rendezvous gives the ranks the host's name, and serves their store there.
        *([f"--local_addr={ADDRESS}"] if old_torch.takes_local_address(launch.torch) else []),
        *old_torch.launcher_flags(launch.torch),
        *node.launcher_arguments,
    ]
    return [launch.python, paths.INSTACK / "agent.py", module, *flags, *script]


def _start(launch: Launch, number: int, node: Node, folder: Path, port: int) -> "subprocess.Popen[bytes]":
    with open(folder / f"launcher{number}.out", "wb") as output:
        return subprocess.Popen(
            _command(launch, number, node, port),
            env=launch.variables | node.variables | {"DDP_REPROS_CELL": str(folder)},
            cwd=node.cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


class Torchrun:
    """One agent for each node. As under a scheduler, the job ends when one of them fails."""

    def __init__(self, launch: Launch, nodes: Sequence[Node], folder: Path, port: int) -> None:
        self._agents = [_start(launch, number, node, folder, port) for number, node in enumerate(nodes)]
        # The node whose agent failed first.
        self.failed_node = 0
        self._status: int | None = None
        # Each turns readable when its agent ends. Where the kernel has no pidfd, polling sees that.
        self._descriptors: dict[int, subprocess.Popen[bytes]] = {}
        with suppress(OSError, AttributeError):
            self._descriptors = {os.pidfd_open(agent.pid): agent for agent in self._agents}

    @property
    def descriptors(self) -> list[int]:
        if self.poll() is not None:
            return list(self._descriptors)
        return [descriptor for descriptor, agent in self._descriptors.items() if agent.returncode is None]

    def poll(self) -> int | None:
        if self._status is None:
            statuses = [agent.poll() for agent in self._agents]
            if failed := [number for number, status in enumerate(statuses) if status]:
                self.failed_node, self._status = failed[0], statuses[failed[0]]
            elif None not in statuses:
                self._status = 0
        return self._status

    def close(self) -> None:
        """The lifeline is already cut, which ends the ranks; this ends their agents."""
        deadline = time.monotonic() + 1
        for agent in self._agents:
            with suppress(subprocess.TimeoutExpired):
                agent.wait(max(0, deadline - time.monotonic()))
            if agent.poll() is None:
                os.killpg(agent.pid, signal.SIGKILL)
                agent.wait()
        for descriptor in self._descriptors:
            os.close(descriptor)
