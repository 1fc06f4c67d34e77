"""What to launch, and what was seen."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ddp_repros.model import Backend


@dataclass(frozen=True)
class Launch:
    python: Path
    # Its version.
    torch: str
    script: Path
    ranks: int
    launcher: str
    # In force from the interpreter's start, and the same for every cell that shares a warm server.
    variables: dict[str, str]
    timeout: float
    logs: Path
    backend: Backend = "gloo"
    gpus: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    launcher_arguments: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    # Whether a forked rank also tears down the preloaded libraries, where a crash at exit would show.
    full_exit: bool = False
    # None gives an empty folder.
    cwd: Path | None = None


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
