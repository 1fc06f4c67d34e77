"""What all checks need to know of a job's ranks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from ddp_repros.judge.traces.events import End, Kind, Start

# The default process group.
WORLD = "world"
K = TypeVar("K", bound=Hashable)


@dataclass
class Rank:
    start: Start
    kinds: dict[int, Kind] = field(default_factory=dict)
    calls: int = 0
    last_call: Kind | None = None
    reductions: int = 0
    steps: int = 0
    end: End | None = None
    has_given_up: bool = False

    def ended(self, *ways: str) -> bool:
        return self.end is not None and self.end.how in ways


class Ranks(dict[int, Rank]):
    """Those that have been seen, by number."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.groups: dict[str, list[int]] = {WORLD: list(range(size))}
        # How often each rank's kinds of call were made, over all ranks.
        self.made: Counter[Kind] = Counter()
        # Why the ranks' weights may differ.
        self.by_design: str | None = None

    def watched_in(self, group: str) -> list[int]:
        return [number for number in self.groups[group] if number in self and not self[number].has_given_up]


def grouped_by(ranks: Iterable[int], key: Callable[[int], K]) -> dict[K, list[int]]:
    """The largest group first."""
    groups: dict[K, list[int]] = defaultdict(list)
    for rank in sorted(ranks):
        groups[key(rank)].append(rank)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))
