"""The events of a trace, which instack/watcher writes."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

from ddp_repros.judge.traces.finding import Places


@dataclass(frozen=True)
class Start:
    rank: int
    size: int
    # The same on all ranks of a job. None for a process with no process group.
    meeting: str | None
    # Of the `watch` that started it.
    token: str
    pid: int
    parent: int
    # torchrun's count of restarts on this node. None under any other launcher.
    restart: str | None
    time: float


@dataclass(frozen=True, eq=False)
class Kind:
    """A call that may be made many times."""

    # None for one that is not compared.
    group: str | None
    operation: str
    places: Places
    shape: tuple[int, ...] | None
    dtype: str
    # In elements; 0 where the ranks need not agree.
    size: int
    # The reduction and the root.
    option: str
    # Of a send or a receive.
    peer: int | None
    # The key of the mapping that the caller loops over.
    key: str
    # "weights", "gradients", or nothing for any other tensor.
    holds: str
    # Whether the rank's first backward pass came before it.
    is_training: bool

    @cached_property
    def terms(self) -> tuple[str, int, str, str]:
        """What the ranks must agree on."""
        return self.operation, self.size, self.dtype if self.size else "", self.option

    @property
    def elements(self) -> int:
        return 0 if self.shape is None else prod(self.shape)


@dataclass(frozen=True)
class Stall:
    """A rank has started no collective for a while."""

    seconds: float
    # In cores.
    busy: float
    uses_gpu: bool
    time: float
    places: Places
    # The innermost.
    function: str
    is_in_torch: bool

    @property
    def is_in_ddp_forward(self) -> bool:
        """In its second forward, DDP broadcasts the order of its buckets from C++, where no hook sees it."""
        return self.is_in_torch and not self.uses_gpu and self.function in ("_pre_forward", "forward")


@dataclass(frozen=True)
class End:
    # "end", "exception", "timeout", or "held" by --steps.
    how: str
    steps: int
    # Of each optimiser's steps.
    counts: dict[str, int]
    places: Places
    time: float


@dataclass(frozen=True)
class Layout:
    """An optimiser's parameters."""

    optimizer: str
    names: list[str]
    shapes: list[list[int]]
    # For each: the group of the DDP wrapper that reduces it, if any does.
    groups: list[str | None]
    ignored: list[int]
    # Of all the rank's wrappers.
    wrapper_groups: list[str]
    has_comm_hook: bool

    @cached_property
    def cohort(self) -> tuple[str, frozenset[str], int]:
        """The same on the ranks whose parameters are to be compared."""
        return self.optimizer, frozenset(filter(None, self.groups)), hash(repr((self.names, self.shapes)))


@dataclass(frozen=True)
class Sample:
    """One optimiser step. Fingerprints have eight characters for each parameter."""

    optimizer: str
    step: int
    # DDP's reductions so far.
    reductions: int
    # Of each parameter group at this step, and a digest of those at every step so far.
    settings: list[dict[str, Any]]
    history: int
    # The first step since the sample before that no reduction came before.
    lapse: dict[str, Any] | None
    places: list[list[Any]]
    # Collectives that were started from C++.
    unseen_calls: int
    before: str
    after: str
    gradients: str
    state: str
    tilt: float


def pieces(fingerprints: str) -> list[str]:
    return [fingerprints[start : start + 8] for start in range(0, len(fingerprints), 8)]
