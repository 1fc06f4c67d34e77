"""What has been started for a launch: an agent for each node, or under the warm launcher the ranks themselves."""

from collections.abc import Sequence
from pathlib import Path

from ddp_repros.launch import torchrun, warm
from ddp_repros.launch.observation import Launch, Node
from ddp_repros.launch.ranks import Ranks


class Started:
    """As under a scheduler, the job ends when one agent fails."""

    def __init__(self, servers: warm.Servers, launch: Launch, nodes: Sequence[Node], ranks: Ranks, port: int) -> None:
        self._servers, self._launch, self._nodes, self._ranks, self._port = servers, launch, nodes, ranks, port
        self._running: list[torchrun.Fresh | warm.Forked] = []
        self._count = 1 if launch.launcher == "warm" else len(nodes)
        # The node whose agent failed first.
        self.failed_node = 0
        self._status: int | None = None

    def _start(self, number: int, folder: Path) -> torchrun.Fresh | warm.Forked:
        if self._launch.launcher == "warm":
            return warm.start_ranks(self._servers, self._launch, self._nodes, folder, self._port)
        if self._launch.launcher == "warm-torchrun":
            return torchrun.forked(self._servers, self._launch, number, self._nodes[number], folder, self._port)
        return torchrun.Fresh(self._launch, number, self._nodes[number], folder, self._port)

    def start_those_due(self) -> None:
        for number in range(len(self._running), self._count):
            if self._nodes[number].is_late and not any(rank.pid for rank in self._ranks.read()):
                return
            self._running.append(self._start(number, self._ranks.folder))

    @property
    def descriptors(self) -> list[int]:
        """One of them turns readable when there is something new to poll."""
        watched = (each for each in self._running if self.poll() is not None or each.poll() is None)
        return [each.descriptor for each in watched if each.descriptor is not None]

    def poll(self) -> int | None:
        if self._status is None:
            statuses = [each.poll() for each in self._running]
            if failed := [number for number, status in enumerate(statuses) if status]:
                self.failed_node, self._status = failed[0], statuses[failed[0]]
            elif None not in statuses:
                self._status = 0
        return self._status

    def close(self) -> None:
        for each in self._running:
            each.close()
