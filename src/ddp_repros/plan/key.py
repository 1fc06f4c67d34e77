"""What names a cell, before it has run and after."""

from typing import NamedTuple

from ddp_repros.base.model import Backend, Device
from ddp_repros.base.words import count


class Setting(NamedTuple):
    """Where a stack ran. Cells of two settings are never merged."""

    device: Device
    ranks: int
    backend: Backend
    hardware: str
    nodes: int = 1
    shared_gpu: bool = False

    @property
    def layout(self) -> str:
        """The ranks, and how they were spread."""
        text = count(self.ranks, "rank")
        if self.nodes > 1:
            text += f" on {self.nodes} nodes"
        return f"{text}, shared GPU" if self.shared_gpu else text

    def is_like(self, other: "Setting") -> bool:
        """The same but for the hardware."""
        return self._replace(hardware=other.hardware) == other

    def __str__(self) -> str:
        return f"{self.device.upper()} ({self.backend}, {self.layout}, {self.hardware})"


class Key(NamedTuple):
    """The record holds one cell for each."""

    repro: str
    stack: str
    setting: Setting
    fix: str

    @property
    def unfixed(self) -> "Key":
        """That of the cell which this fix is the control for."""
        return self._replace(fix="")
