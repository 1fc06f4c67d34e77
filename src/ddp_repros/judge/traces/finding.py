"""What the checks say."""

import linecache
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ddp_repros.base import paths
from ddp_repros.catalogue.header import Check

# The user's innermost lines, each as a file, a line and a function.
Places = tuple[tuple[str, int, str], ...]


def places_of(lists: Iterable[Sequence[str | int]]) -> Places:
    return tuple((str(file), int(line), str(function)) for file, line, function in lists)


def where(places: Places) -> str:
    return f"{paths.from_here(Path(places[0][0]))}:{places[0][1]}" if places else "an unknown place"


def source(places: Places) -> str:
    """Nothing where the file is not at hand."""
    return linecache.getline(places[0][0], places[0][1]).strip() if places and Path(places[0][0]).is_file() else ""


@dataclass(frozen=True)
class Finding:
    check: Check
    # The evidence, in whole sentences.
    sentences: tuple[str, ...]
    places: Places
    ranks: tuple[int, ...]
    # What to do about it.
    advice: str
    # Whether the job's next steps could still show it to be by design.
    is_provisional: bool = False

    @property
    def summary(self) -> str:
        return " ".join(self.sentences)

    @property
    def where(self) -> str:
        return where(self.places)


@dataclass(frozen=True)
class Unchecked:
    """Where a check could not look, or cannot tell."""

    subject: str
    reason: str


Results = Iterable[Finding | Unchecked]
