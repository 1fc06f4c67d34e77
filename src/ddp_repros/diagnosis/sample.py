"""One pass over a log of any size, keeping its start, its end and the places that speak of a failure."""

import re
from collections import deque
from dataclasses import dataclass, field
from itertools import groupby
from typing import BinaryIO, NamedTuple

BLOCK_BYTES = 16 << 10
# In blocks, at each end of the log.
END_BLOCKS = 64
# For each cue, the first and the last this many places.
PLACES = 8
MAX_SHAPES = 10_000
# Each cue, and what must follow it. A plain search for each is several times faster than one expression for all.
CUES = {
    b"rror": rb"[: ]",
    b"Exception: ": rb"",
    b"collective operation timeout": rb"",
    b"failed (exitcode": rb"",
    b"terminate called": rb"",
}


class Block(NamedTuple):
    number: int
    first_line: int
    data: bytes


@dataclass
class _Cue:
    word: bytes
    phrase: re.Pattern[bytes]
    shapes: set[bytes] = field(default_factory=set)
    first: list[list[Block]] = field(default_factory=list)
    last: deque[list[Block]] = field(default_factory=lambda: deque(maxlen=PLACES))
    places: int = 0

    def is_news(self, data: bytes) -> bool:
        """A complaint that returns at every step, with other numbers, counts once."""
        shapes = set(b"\n".join(self.phrase.findall(data)).translate(None, b"0123456789abcdef").splitlines())
        if shapes <= self.shapes:
            return False
        if len(self.shapes) > MAX_SHAPES:
            self.shapes.clear()
        self.shapes |= shapes
        return True

    def keep(self, place: list[Block]) -> None:
        self.places += 1
        (self.first if len(self.first) < PLACES else self.last).append(place)


@dataclass(frozen=True)
class Sample:
    # Unbroken stretches of the log, each with the number of its first line.
    pieces: list[tuple[int, str]]
    # Places with a cue for which there was no room.
    left_out: int


def _pieces(blocks: set[Block]) -> list[tuple[int, str]]:
    runs = groupby(enumerate(sorted(blocks)), key=lambda pair: pair[1].number - pair[0])
    stretches = [[block for _, block in run] for _, run in runs]
    return [
        (stretch[0].first_line, b"".join(block.data for block in stretch).decode("utf-8", errors="replace"))
        for stretch in stretches
    ]


def read(stream: BinaryIO) -> Sample:
    cues = [_Cue(word, re.compile(re.escape(word) + then + rb"[^\r\n]{0,60}")) for word, then in CUES.items()]
    start: list[Block] = []
    end: deque[Block] = deque(maxlen=END_BLOCKS)
    previous, place, line = Block(-1, 1, b""), [], 1
    while data := stream.read(BLOCK_BYTES) + stream.readline(1024):
        block = Block(previous.number + 1, line, data)
        line += data.count(b"\n")
        # A place is three blocks: a traceback lies before its cue, and the rest of the message after.
        place.append(block)
        place = [previous, block]
        (start if block.number < END_BLOCKS else end).append(block)
        text = data if previous.data.endswith(b"\n") else previous.data[-32:] + data
        for cue in cues:
            if cue.word in text and block.number >= END_BLOCKS - 1 and cue.is_news(text):
                cue.keep(place)
        previous = block
    kept = {block for cue in cues for place in (*cue.first, *cue.last) for block in place}
    return Sample(_pieces(kept.union(start, end)), sum(max(0, cue.places - 2 * PLACES) for cue in cues))
