"""Where a thread is in its Python code."""

import linecache
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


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
        return bool(re.search(r"^<frozen |/lib(64)?/python3[.\dt]*/(?!(site|dist)-packages/)", self.file))

    @property
    def is_torch(self) -> bool:
        return bool(re.search(r"-packages/torch/|/torch/(distributed|autograd|nn/parallel)/", self.file))

    @property
    def is_users(self) -> bool:
        return not (self.is_stdlib or self.is_torch or re.search(r"^<|/(site|dist)-packages/", self.file))


# The innermost comes first.
Frames = tuple[Frame, ...]


def parse(places: Iterable[Sequence[Any]]) -> Frames:
    """Without the harness's own."""
    return tuple(Frame(*place) for place in places if "ddp_repros/instack/" not in place[0])


def as_traceback(frames: Frames) -> str:
    return "\n".join(
        f'  File "{frame.file}", line {frame.line}, in {frame.function}\n    {frame.source}' for frame in frames[::-1]
    )
