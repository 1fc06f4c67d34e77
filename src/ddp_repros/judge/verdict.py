"""What a judge says, and the evidence that both judges give."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from ddp_repros.base import words
from ddp_repros.base.model import Outcome
from ddp_repros.judge.failure import Failure
from ddp_repros.launch.observation import Observation

T = TypeVar("T")


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    # One line, then the detail.
    evidence: str
    # Of an error that is understood.
    cause: str | None = None
    # Further parts of the evidence, each of which is shortened by itself.
    details: tuple[str, ...] = ()


def grouped(ranks: Iterable[int], key: Callable[[int], T], noun: str = "rank") -> dict[str, T]:
    """As in {"ranks 0-6": this, "rank 7": that}."""
    groups: dict[T, list[int]] = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return {words.ranks(numbers, noun): value for value, numbers in groups.items()}


def of_stall(outcome: Outcome, seen: Observation, failure: Failure | None) -> Verdict:
    frames, noun = seen.stall.frames, "agent" if seen.stall.is_of_agents else "rank"
    functions = grouped(frames, lambda rank: frames[rank][0].function if frames[rank] else "an unknown place", noun)
    heading = "hang" if seen.ending == "hang" else "timed out, with no proof of a hang"
    lines = [": ".join(filter(None, [heading, ", ".join(f"{who} in {name}" for who, name in functions.items())]))]
    if failure:
        lines.append(f"before that, {failure.summary}")
    details = (f"{who}:\n{text}" for who, text in grouped(frames, seen.stall.text, noun).items())
    return Verdict(outcome, "\n".join(lines), details=tuple(details))


def of_failure(outcome: Outcome, failure: Failure) -> Verdict:
    return Verdict(outcome, f"{failure.summary}\n{failure.frames.strip()}")


def left_early(seen: Observation) -> str | None:
    """Of ranks that all gave exit status 0: why one may not have done all its work."""
    if unseen := [rank.rank for rank in seen.ranks if not rank.has_ended]:
        return f"{words.ranks(unseen)} exited with status 0 before the end of the script"
    # To leave once the process group is destroyed, or on the same line as all others, is a way to end.
    places = {rank.rank: next((frame for frame in rank.left_at if not frame.is_stdlib), None) for rank in seen.ranks}
    for rank in seen.ranks:
        if (place := places[rank.rank]) and rank.group_size and len(set(places.values())) > 1:
            return f"rank {rank.rank} left before the end, at line {place.line}, while others went on"
    return None
