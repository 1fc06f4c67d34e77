"""The calls that a group's ranks made at one place in their order, and what is wrong with them."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

from ddp_repros.base import words
from ddp_repros.catalogue.header import Check
from ddp_repros.judge.traces.events import Kind
from ddp_repros.judge.traces.finding import Finding, Places, source, where

_OF_DDP = {
    "ddp_reduction": "DDP's reduction of gradients",
    "ddp_broadcast": "DDP's broadcast of buffers or weights",
    "ddp_constructor": "DDP's constructor",
}
_SAME_CALLS = "Make the same calls on every rank, in the same order, whatever its own data says."
_SAME_PASSES = "Give every rank the same backward passes, and the same collectives between them."


def describe(kind: Kind) -> str:
    if kind.operation in _OF_DDP:
        return _OF_DDP[kind.operation] + (f" ({kind.size:,} elements)" if kind.size else "")
    details = [f"{kind.dtype}{list(kind.shape)}" if kind.size and kind.shape is not None else "", kind.option]
    details.append(f"for {kind.key!r}" if kind.key else "")
    return kind.operation + (f" ({', '.join(filter(None, details))})" if any(details) else "")


@dataclass(frozen=True)
class Pairing:
    # Counted from 1, within the group.
    number: int
    calls: list[tuple[Kind, list[int]]]
    # The line that is out of place, where that is known.
    blamed: Places | None = None

    def blaming(self, line: Places) -> "Pairing":
        return replace(self, blamed=line)

    @property
    def agrees(self) -> bool:
        return len({kind.terms for kind, _ in self.calls}) < 2

    @property
    def combines(self) -> bool:
        """Unlike a broadcast or a barrier, these mean the same on every rank, and so mostly come from one line."""
        return self.calls[0][0].operation in ("all_reduce", "reduce", "all_gather", "gather", "reduce_scatter")

    @cached_property
    def lines(self) -> dict[Places, list[int]]:
        found: dict[Places, list[int]] = defaultdict(list)
        for kind, ranks in self.calls:
            found[kind.places] += ranks
        return found

    @cached_property
    def sides(self) -> list[tuple[Kind, list[int]]]:
        """The odd ranks first: the fewest, and among as many those that DDP's reduction waits for."""
        merged: dict[object, tuple[Kind, list[int]]] = {}
        for kind, ranks in self.calls:
            merged.setdefault((kind.terms, kind.places, kind.key), (kind, []))[1].extend(ranks)

        def usualness(side: tuple[Kind, list[int]]) -> tuple[object, ...]:
            kind, ranks = side
            order = {"ddp_broadcast": 0, "ddp_reduction": 2}.get(kind.operation, 1)
            return kind.places != self.blamed, len(ranks), order, min(ranks)

        return sorted(merged.values(), key=usualness)

    def own_places(self, kind: Kind) -> Places:
        """Past a helper that all the ranks call, where their callers differ."""
        for depth in range(len(kind.places)):
            if len({other.places[depth : depth + 1] for other, _ in self.sides}) > 1:
                return kind.places[depth:]
        return kind.places

    @property
    def odd_places(self) -> Places:
        return self.own_places(self.sides[0][0])

    @property
    def text(self) -> str:
        parts = (
            f"{words.ranks(who)} in {describe(kind)} at {where(self.own_places(kind))}" for kind, who in self.sides
        )
        return "; ".join(part for _, part in zip(range(6), parts, strict=False))

    def finding(self, check: Check, sentences: tuple[str, ...], advice: str) -> Finding:
        return Finding(check, sentences, self.odd_places, tuple(sorted(self.sides[0][1])), advice)


def _texts(pairing: Pairing) -> dict[int, tuple[str, ...]]:
    """By rank: its lines as they read, so that a call which is written out in two branches is the same."""
    found: dict[int, tuple[str, ...]] = {}
    for kind, ranks in pairing.calls:
        lines = (source(kind.places[depth:]) or where(kind.places[depth:]) for depth in range(len(kind.places)))
        found |= dict.fromkeys(ranks, tuple(lines))
    return found


def _are_swapped(first: Pairing, second: Pairing) -> bool:
    if first.number + 1 != second.number or not first.combines or len(first.lines) < 2:
        return False
    # Two lines of one function cannot change places: they are the branches of an `if`, taken in turn.
    lines = {*first.lines, *second.lines}
    if len(lines) == 2 and len({tuple(place[::2] for place in line) for line in lines}) == 1:
        return False
    earlier, later = _texts(first), _texts(second)
    one, other = (ranks[0] for ranks in list(first.lines.values())[:2])
    return earlier[one] != earlier[other] and (earlier[one], earlier[other]) == (later.get(other), later.get(one))


def _name_given(places: Places) -> str:
    """As in `self.log("accuracy", value, sync_dist=True)`."""
    found = re.match(r"""[\w.]+\(\s*["']([\w/.-]+)["'],""", source(places))
    return found[1] if found else ""


def of_unlike_calls(previous: Pairing | None, pairing: Pairing) -> Finding | None:
    """Of calls that agree in operation and size, and so go through."""
    keys = {kind.key or _name_given(pairing.own_places(kind)) for kind, _ in pairing.calls}
    if len(keys) > 1 and all(keys) and pairing.combines:
        sentence = f"Collective {pairing.number} combines different quantities, and the job goes on: {pairing.text}."
        return pairing.finding("unlike-calls", (sentence,), "Reduce the same names on every rank, in one order.")
    if previous and _are_swapped(previous, pairing):
        sentence = f"The ranks make two calls in opposite orders, and the job goes on: {previous.text}."
        return previous.finding("unlike-calls", (sentence,), _SAME_CALLS)
    return None


def _traced_back(finding: Finding, doubt: Pairing | None) -> Finding:
    if not doubt:
        return finding
    sentence = f"Collective {doubt.number} paired unlike calls and went through: {doubt.text}."
    check = "unlike-calls" if doubt.combines else finding.check
    return doubt.finding(check, (sentence, *finding.sentences), finding.advice)


def of_disagreement(pairing: Pairing, doubt: Pairing | None) -> Finding:
    operations = {kind.operation for kind, _ in pairing.calls}
    sentences = (f"The ranks disagree at collective {pairing.number}: {pairing.text}.",)
    if len(operations) == 1 and len({kind.option for kind, _ in pairing.calls}) == 1:
        finding = pairing.finding("collective-shape", sentences, "Give the tensors one size and type on every rank.")
    elif pairing.sides[0][0].operation == "ddp_broadcast":
        advice = "Where only some ranks run a forward, call the module and not its wrapper."
        finding = pairing.finding("buffer-broadcast", sentences, advice)
    elif "ddp_reduction" in operations:
        finding = pairing.finding("uneven-backward", sentences, _SAME_PASSES)
    else:
        finding = pairing.finding("collective-operation", sentences, _SAME_CALLS)
    return _traced_back(finding, doubt)


def of_leaving(pairing: Pairing, gone: list[int], doubt: Pairing | None) -> Finding:
    """`pairing` holds the calls of the ranks that went on."""
    sentence = f"Collective {pairing.number} was never made by {words.ranks(gone)}, which ended before: {pairing.text}."
    checks: dict[str, Check] = {"ddp_reduction": "uneven-backward", "ddp_broadcast": "buffer-broadcast"}
    check = checks.get(pairing.sides[0][0].operation, "collective-count")
    finding = pairing.finding(check, (sentence,), _SAME_PASSES if check == "uneven-backward" else _SAME_CALLS)
    if len(gone) < sum(len(ranks) for _, ranks in pairing.calls):
        finding = replace(finding, ranks=tuple(gone))
    return _traced_back(finding, doubt)
