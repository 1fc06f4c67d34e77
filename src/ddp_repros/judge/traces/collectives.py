"""Whether the ranks of each group make the same calls in the same order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ddp_repros.judge.traces import mismatch
from ddp_repros.judge.traces.events import Kind
from ddp_repros.judge.traces.finding import Finding, Places, Results, Unchecked
from ddp_repros.judge.traces.mismatch import Pairing
from ddp_repros.judge.traces.ranks import Ranks, grouped_by

# Of one rank's calls that another has not made yet.
MAX_LEAD = 200_000
MAX_DOUBTS = 32
# A group's name; or that with the sender and the receiver.
Channel = str | tuple[str, int, int]


def channel_of(rank: int, kind: Kind) -> Channel | None:
    if kind.group is None or kind.operation not in ("send", "recv"):
        return kind.group
    if kind.peer is None:
        return None
    return (kind.group, rank, kind.peer) if kind.operation == "send" else (kind.group, kind.peer, rank)


@dataclass
class _Sequence:
    """A group's calls. Those that all its ranks have made are compared, and then forgotten."""

    waiting: dict[int, list[Kind]] = field(default_factory=lambda: defaultdict(list))
    compared: int = 0
    previous: Pairing | None = None
    # Pairings of different lines, which may be by design.
    doubts: dict[object, Pairing] = field(default_factory=dict)
    broken: Pairing | None = None
    unlike: Finding | None = None
    is_abandoned: bool = False

    def _examine(self, pairing: Pairing) -> None:
        if not pairing.agrees:
            self.broken = pairing
            return
        self.unlike = self.unlike or mismatch.of_unlike_calls(self.previous, pairing)
        if len(pairing.lines) > 1 and len(self.doubts) < MAX_DOUBTS:
            self.doubts.setdefault(frozenset(pairing.lines), pairing)
        self.previous = pairing

    def settle(self, members: Sequence[int]) -> None:
        length = min((len(self.waiting[rank]) for rank in members), default=0)
        if self.broken or not length:
            return
        runs = grouped_by(members, lambda rank: tuple(self.waiting[rank][:length]))
        for index in range(length if len(runs) > 1 else 0):
            if len({run[index] for run in runs}) > 1 and not self.broken:
                self._examine(Pairing(self.compared + index + 1, [(run[index], ranks) for run, ranks in runs.items()]))
        self.compared += length
        for rank in members:
            del self.waiting[rank][:length]

    def following(self, members: Sequence[int]) -> Pairing:
        """The next call of each rank that has made one."""
        heads = grouped_by((rank for rank in members if self.waiting[rank]), lambda rank: self.waiting[rank][0])
        return Pairing(self.compared + 1, list(heads.items()))


class Collectives:
    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._sequences: dict[str, _Sequence] = defaultdict(_Sequence)
        # By rank: its calls on each channel, and the lines that it has made any from.
        self.counts: dict[int, Counter[Channel]] = defaultdict(Counter)
        self._lines: dict[int, set[Places]] = defaultdict(set)

    def add(self, rank: int, calls: list[Kind]) -> None:
        for channel, run in groupby(calls, key=lambda kind: channel_of(rank, kind)):
            if channel is None:
                continue
            made = list(run)
            earlier = self.counts[rank][channel]
            self.counts[rank][channel] += len(made)
            if isinstance(channel, str) and not (
                (sequence := self._sequences[channel]).broken or sequence.is_abandoned
            ):
                # A rank whose trace turned up late has missed some of the comparing.
                sequence.waiting[rank] += made[max(0, sequence.compared - earlier) :]
                sequence.is_abandoned = len(sequence.waiting[rank]) > MAX_LEAD
        self._lines[rank].update(kind.places for kind in set(calls))

    def settle(self) -> None:
        for group, sequence in self._sequences.items():
            sequence.settle(self._ranks.watched_in(group))

    def _first_doubt(self, sequence: _Sequence) -> Pairing | None:
        """One in which some ranks have a line to themselves, and go on to use the line that they were paired with."""
        for pairing in sequence.doubts.values():
            for line, ranks in pairing.lines.items():
                others = {other: who for other, who in pairing.lines.items() if other != line}
                is_theirs = not any(line in self._lines[who[0]] for who in others.values())
                if is_theirs and any(other in self._lines[ranks[0]] for other in others):
                    return pairing.blaming(line)
        return None

    def _of_group(self, group: str, sequence: _Sequence) -> Results:
        members = self._ranks.watched_in(group)
        following = sequence.following(members)
        gone = [rank for rank in members if self._ranks[rank].ended("end") and not sequence.waiting[rank]]
        if sequence.unlike:
            yield sequence.unlike
        elif broken := sequence.broken or (None if following.agrees else following):
            yield mismatch.of_disagreement(broken, self._first_doubt(sequence))
        elif following.calls and gone:
            yield mismatch.of_leaving(following, gone, self._first_doubt(sequence))
        elif doubt := next((each for each in sequence.doubts.values() if each.combines), None):
            yield Unchecked("collectives", f"calls from different lines were paired, maybe by design: {doubt.text}")
        if sequence.is_abandoned:
            yield Unchecked("collectives", f"one rank's trace is over {MAX_LEAD:,} calls ahead of another's")

    def results(self) -> Results:
        for group, sequence in self._sequences.items():
            yield from self._of_group(group, sequence)

    @property
    def compared(self) -> int:
        return sum(sequence.compared for sequence in self._sequences.values())
