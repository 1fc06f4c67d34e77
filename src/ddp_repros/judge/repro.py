"""The verdict on a repro: did it fail as its header says?"""

import re
from collections.abc import Callable
from dataclasses import replace

from ddp_repros.base.model import Device
from ddp_repros.catalogue.header import Header, Signature
from ddp_repros.judge.checks import Tally
from ddp_repros.judge.failure import Failure, first_failure
from ddp_repros.judge.verdict import Verdict, left_early, of_failure, of_stall
from ddp_repros.launch.observation import Observation


def expressions(header: Header) -> list[str]:
    """Those that a tally of this repro's checks has to follow."""
    return [each.wrong for each in (*header.signature, *header.explained) if each.wrong]


def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(re.search(pattern, text, re.DOTALL))


def _matches(signature: Signature, seen: Observation, failure: Failure | None, checks: Tally) -> bool:
    if signature.wrong and not checks.is_wrong_as(signature.wrong):
        return False
    if signature.hang:
        table = [[_found(pattern, seen.stall.text(rank)) for pattern in signature.hang] for rank in seen.stall.frames]
        return seen.ending == "hang" and all(map(any, table)) and all(map(any, zip(*table, strict=True)))
    if seen.ending != "exit":
        return False
    if not (signature.message or signature.signal):
        return failure is None
    return (
        failure is not None
        and _found(signature.message, failure.message)
        and _found(signature.frame, failure.frames)
        and signature.signal in (None, failure.signal)
    )


def _trouble(seen: Observation, failure: Failure | None, checks: Tally) -> Verdict | None:
    """What went wrong, if anything did. It is an error until a signature says otherwise."""
    if seen.ending != "exit":
        return of_stall("error", seen, failure)
    if failure:
        return of_failure("error", failure)
    if checks.wrong or checks.unreadable:
        return Verdict("error", "\n".join([*checks.unreadable, *checks.wrong]))
    return None


def judge(
    seen: Observation, checks: Tally, header: Header, device: Device, meets: Callable[[str], bool] = lambda _: False
) -> Verdict:
    """`meets` says whether the stack satisfies a requirement."""
    failure = first_failure(seen)
    if failure and failure.skip is not None:
        return Verdict("skip", failure.skip)
    if not (trouble := _trouble(seen, failure, checks)):
        if reason := left_early(seen):
            return Verdict("error", reason)
        if not checks.holding:
            return Verdict("error", "ran to the end, but printed no check")
        return Verdict("pass", "\n".join(checks.holding))

    def matches(signature: Signature) -> bool:
        applies = signature.device in (None, device) and all(map(meets, signature.when))
        return applies and _matches(signature, seen, failure, checks)

    # Explanations come first: one may say that on this stack the same symptom has another cause.
    for explanation in header.explained:
        if matches(explanation):
            return replace(trouble, cause=explanation.cause)
    return replace(trouble, outcome="fail") if any(map(matches, header.signature)) else trouble
