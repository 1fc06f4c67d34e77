"""What a rank has trained on: its model's first inputs, and its loaders' first passes."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

from ddp_repros.judge.traces.events import pieces
from ddp_repros.judge.traces.finding import Places


@dataclass(frozen=True)
class Batch:
    # Of the largest tensor of each forward's inputs.
    shapes: list[list[int]]
    # Eight characters for each row.
    fields: tuple[str, ...]
    indices: list[int] | None = None

    @property
    def rows(self) -> list[str]:
        """By the field that tells them apart best."""
        return max(map(pieces, self.fields), key=lambda rows: len(set(rows)), default=[])


@dataclass(frozen=True)
class Progress:
    batches: int = 0
    drawn: int = 0
    # The batches that were fetched, or first used, with no gradient.
    evaluated: int = 0
    # Those between its first batch and its latest.
    backwards: int = 0
    steps: int = 0
    # How many the rank has stepped by then.
    optimizers: int = 0
    # Once the pass is complete: the low ones among its indices.
    low: list[int] | None = None


@dataclass
class Pass:
    """One run through a loader."""

    loader: str
    # Where it is run through, and where the loader was made.
    places: Places
    made_at: Places
    # Their classes, from the outermost inwards.
    samplers: list[str]
    shuffles: bool = False
    # None for an iterable data set.
    length: int | None = None
    # Whether the samplers are the libraries' own, and would between them draw each row once.
    is_whole: bool = False
    # Whether rows are picked at random, with no promise to cover them.
    draws: bool = False
    # For each sampler that shards: into how many parts.
    parts: list[int] = field(default_factory=list)
    seed: int | None = None
    # The `digest` and the `share` of the part of some larger data that the rank has picked for itself.
    part_taken: dict[str, Any] | None = None
    batches: list[Batch] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)

    @property
    def shards(self) -> int:
        return prod(self.parts)

    @property
    def is_complete(self) -> bool:
        return self.progress.low is not None

    @property
    def is_training(self) -> bool:
        """An evaluation lies between two steps, or takes a batch only now and then."""
        seen = self.progress
        return seen.steps > 0 and 2 * seen.evaluated < seen.batches and seen.backwards <= 4 * seen.batches

    @property
    def indices(self) -> list[int]:
        return [index for batch in self.batches for index in batch.indices or ()]

    def content(self) -> dict[int, tuple[str, ...]]:
        """Each row's fields, by its index; with no indices, by its place in the pass."""
        found: dict[int, tuple[str, ...]] = {}
        for batch in self.batches:
            rows = list(zip(*map(pieces, batch.fields), strict=False))
            keys = range(len(found), len(found) + len(rows)) if self.length is None else batch.indices or ()
            if len(keys) == len(rows):
                found.update(zip(keys, rows, strict=True))
        return found


@dataclass
class Consumed:
    inputs: list[Batch] = field(default_factory=list)
    # Of the first backward pass.
    places: Places = ()
    passes: dict[int, Pass] = field(default_factory=dict)

    def training(self) -> list[list[Pass]]:
        """The passes of each loader that is trained on."""
        by_loader: dict[str, list[Pass]] = {}
        for each in self.passes.values():
            if each.is_training:
                by_loader.setdefault(each.loader, []).append(each)
        return list(by_loader.values())
