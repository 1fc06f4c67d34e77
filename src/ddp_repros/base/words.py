"""Wording that messages and views share."""

from collections.abc import Iterable
from itertools import groupby


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def printable(text: str) -> str:
    """A file name that is not UTF-8 comes as surrogates, which no file or terminal takes."""
    return text.encode(errors="backslashreplace").decode()


def ranks(numbers: Iterable[int], noun: str = "rank") -> str:
    """As in "rank 2" and "ranks 0-3, 7"."""
    ordered = sorted(numbers)
    runs = ([number for _, number in run] for _, run in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0]))
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"{noun}{'' if len(ordered) == 1 else 's'} {', '.join(spans)}"
