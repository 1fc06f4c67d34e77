"""What to launch, and what was seen."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ddp_repros.base.model import Backend


@dataclass(frozen=True)
class Node:
    """One torchrun agent, or what a warm launch puts in its place."""

    ranks: int
    # Set in its ranks, on top of the launch's.
    variables: dict[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    launcher_arguments: tuple[str, ...] = ()
    # None gives an empty folder of the node's own.
    cwd: Path | None = None


@dataclass(frozen=True)
class Launch:
    python: Path
    # Its version.
    torch: str
    script: Path
    nodes: tuple[Node, ...]
    launcher: str
    # In force from the interpreter's start. Cells with the same ones share a warm server.
    variables: dict[str, str]
    timeout: float
    logs: Path
    backend: Backend = "gloo"
    packages: tuple[str, ...] = ()
    # Whether a forked rank also tears down the preloaded libraries, where a crash at exit would show.
    full_exit: bool = False
    # Whether each node gets a TMPDIR of its own, which is deleted afterwards.
    private_tmp: bool = True

    @property
    def ranks(self) -> int:
        return sum(node.ranks for node in self.nodes)


@dataclass(frozen=True)
class Rank:
    rank: int
    # Negative for a signal; None for a rank that never ended by itself.
    status: int | None = None
    failed_at: float | None = None
    exception: str = ""
    traceback: str = ""
    # The text given to sys.exit.
    exit: str = ""
    log: str = ""
    # That of its default process group, once its script has ended.
    backend: str = ""
    # The lines that hold `got=`.
    checks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observation:
    ranks: tuple[Rank, ...]
    ending: Literal["exit", "hang", "timeout"] = "exit"
    launcher_status: int | None = 0
    launcher_log: str = ""
    # Where each live rank was, at a hang or a timeout.
    stacks: dict[int, str] = field(default_factory=dict)
    too_many_checks: bool = False
