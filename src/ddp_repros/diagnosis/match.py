"""The repros whose headers match a log, best first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from packaging.requirements import Requirement

from ddp_repros.catalogue.header import Header, Signature, Wording
from ddp_repros.catalogue.repro import Repro
from ddp_repros.diagnosis.failure import Failure, is_aftermath, tells_of_a_timeout, traceback_start
from ddp_repros.diagnosis.log import Log, Quote
from ddp_repros.diagnosis.loose import phrases, squeeze

# The least that counts as part of a message: a whole phrase, or the characters left where a log is cut.
PHRASE_WORDS, PHRASE_CHARACTERS, CUT_CHARACTERS = 4, 20, 12
# A hint outweighs the name of the collective, which most hangs share.
HINT_SUPPORT = 2
AFTERMATH = "The log shows an earlier failure. Does this one remain once that is fixed?"


class Strength(IntEnum):
    SYMPTOM = 1
    PART = 2
    WHOLE = 3
    DISTINCTIVE = 4


@dataclass(frozen=True)
class Clue:
    strength: Strength
    quote: Quote
    # Frames, stacks and context that were found too.
    support: int = 0
    decide: str | None = None


@dataclass(frozen=True)
class Match:
    repro: Repro
    clue: Clue
    # None for a likely match.
    decide: str | None

    @property
    def confidence(self) -> str:
        return "possible" if self.decide else "likely"


def _cut(log: Log, run: str) -> Quote | None:
    """Where the log begins or ends in the middle of this text."""
    text = log.squeezed.rstrip(".\u2026")
    for length in range(len(run) - 1, CUT_CHARACTERS - 1, -1):
        if text.endswith(run[:length]):
            return log.quote(len(text) - length, len(text))
        if length >= PHRASE_CHARACTERS and text.startswith(run[-length:]):
            return log.quote(0, length)
    return None


def _part(log: Log, pattern: str) -> Quote | None:
    for phrase in phrases(pattern):
        plain = " ".join(phrase.runs)
        telling = len(plain.split()) >= PHRASE_WORDS and len(squeeze(plain)) >= PHRASE_CHARACTERS
        if telling and (quote := log.find(phrase.pattern)):
            return quote
        if phrase.runs and (quote := _cut(log, squeeze(phrase.runs[0]))):
            return quote
    return None


def _by_message(log: Log, header: Header, message: str, frame: str | None) -> Clue | None:
    whole = log.find(message)
    if not (quote := whole or _part(log, message)):
        return None
    start = traceback_start(log, quote.index)
    # Ranks interleave, so the frame may stand anywhere in the log.
    framed = bool(frame and log.find(frame))
    if frame and not framed:
        # A whole traceback that lacks the frame speaks against the repro, unless a check can still settle it.
        return Clue(Strength.PART if whole else Strength.SYMPTOM, quote) if start is None or header.decide else None
    if not whole:
        return Clue(Strength.PART, quote, framed)
    return Clue(Strength.WHOLE if header.decide else Strength.DISTINCTIVE, quote, framed)


def _by_ending(log: Log, signature: Signature, first: Failure) -> Clue | None:
    """A hang or a signal says little, and counts only as the first failure."""
    if signature.hang and first.kind in ("hang", "echo"):
        stacks = sum(bool(log.find(stack)) for stack in signature.hang)
        # Ctrl-C, or a peer that has left, counts only where it shows a rank waiting.
        return Clue(Strength.SYMPTOM, first.quote, stacks) if stacks or first.kind == "hang" else None
    # SIGKILL leaves a process no time for a message.
    if first.signal and signature.signal == first.signal and (not signature.message or first.signal == "SIGKILL"):
        return Clue(Strength.SYMPTOM, first.quote, bool(signature.frame and log.find(signature.frame)))
    return None


def _in_context(log: Log, pattern: str | None, wording: Wording) -> Quote | None:
    quote = log.find(pattern) if pattern else None
    return quote if quote and (not wording.context or log.find(wording.context)) else None


def _by_wording(log: Log, wording: Wording, first: Failure | None) -> Clue | None:
    is_untold = not first or first.kind == "echo"
    pattern = wording.message or (wording.trace if is_untold else None)
    if not (quote := _in_context(log, pattern, wording)):
        return None
    strength = Strength.PART if wording.trace else Strength.DISTINCTIVE if wording.likely else Strength.WHOLE
    return Clue(strength, quote, bool(wording.context), wording.decide)


def _hints(log: Log, header: Header) -> list[Wording]:
    """What the log says that points to this repro, among all that could be behind a hang."""
    return [each for each in header.in_logs if _in_context(log, each.hang, each)]


def _clues(log: Log, header: Header, first: Failure | None) -> Iterator[Clue | None]:
    # Every hang ends in a timeout's words too, so they count for no more than a hang does.
    is_a_timeout = any(tells_of_a_timeout(each.message or "") for each in header.signature)
    if is_a_timeout and first and first.kind == "hang":
        for signature in header.signature:
            found = (log.find(pattern) for pattern in (signature.message, signature.frame) if pattern)
            yield Clue(Strength.SYMPTOM, first.quote, sum(map(bool, found)))
    for signature in header.signature:
        if signature.message and not is_a_timeout:
            yield _by_message(log, header, signature.message, signature.frame)
        if first:
            yield _by_ending(log, signature, first)
    yield from (_by_wording(log, wording, first) for wording in header.in_logs)
    if first and first.kind == "hang":
        yield from (Clue(Strength.SYMPTOM, first.quote, decide=hint.decide) for hint in _hints(log, header))


def _match(log: Log, repro: Repro, first: Failure | None) -> Match | None:
    assert repro.header
    clues = filter(None, _clues(log, repro.header, first))
    if not (clue := max(clues, key=lambda each: (each.strength, each.support), default=None)):
        return None
    if clue.strength == Strength.SYMPTOM:
        clue = replace(clue, support=clue.support + HINT_SUPPORT * len(_hints(log, repro.header)))
    if is_aftermath(log, first, clue.quote.index):
        return Match(repro, clue, AFTERMATH)
    return Match(repro, clue, None if clue.strength == Strength.DISTINCTIVE else clue.decide or _check(repro))


def _check(repro: Repro) -> str:
    assert repro.header
    symptom = " ".join(repro.sections.get("Symptom", repro.title).split())
    return repro.header.decide or f"Does the whole error, with its traceback, fit this? {symptom}"


def _rivalled(match: Match, found: list[Match]) -> bool:
    """Whether another repro lays as strong a claim to the same line."""
    claims = [
        (other.clue.quote.index, other.clue.support) for other in found if other is not match and not other.decide
    ]
    return any(index == match.clue.quote.index and support >= match.clue.support for index, support in claims)


def matches(log: Log, first: Failure | None, repros: Iterable[Repro]) -> list[Match]:
    found = [match for repro in repros if (match := _match(log, repro, first))]
    found = [
        replace(match, decide=_check(match.repro)) if not match.decide and _rivalled(match, found) else match
        for match in found
    ]

    def order(match: Match) -> tuple[int, ...]:
        unseen = any(squeeze(Requirement(each).name) not in log.squeezed for each in match.repro.needs.packages)
        clue = match.clue
        return bool(match.decide), match.decide == AFTERMATH, -clue.strength, unseen - clue.support, unseen

    return sorted(found, key=order)
