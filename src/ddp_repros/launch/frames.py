"""Where a thread is in its Python code."""

import linecache
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ddp_repros.instack import origin


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.function}"

    @property
    def source(self) -> str:
        """For people and for signatures. No proof rests on it."""
        return linecache.getline(self.file, self.line).strip()

    @property
    def is_stdlib(self) -> bool:
        return origin.of_file(self.file) == "standard"

    @property
    def is_torch(self) -> bool:
        return origin.of_file(self.file) == "torch"

    @property
    def is_users(self) -> bool:
        return origin.of_file(self.file) == "user"


# The innermost comes first.
Frames = tuple[Frame, ...]


def parse(places: Iterable[Sequence[Any]]) -> Frames:
    """Without the harness's own."""
    return tuple(Frame(*place) for place in places if origin.of_file(place[0]) != "harness")


def as_traceback(frames: Frames) -> str:
    return "\n".join(
        f'  File "{frame.file}", line {frame.line}, in {frame.function}\n    {frame.source}' for frame in frames[::-1]
    )
