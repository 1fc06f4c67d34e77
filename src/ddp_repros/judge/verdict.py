"""From an observation and a header to an outcome. Pure: it knows neither the launcher nor the record."""

import re
import signal
from collections.abc import Callable
from dataclasses import dataclass

from ddp_repros.base.model import Device, Outcome
from ddp_repros.catalogue.header import Header, Signature
from ddp_repros.judge import checks
from ddp_repros.launch.observation import Observation, Rank

_TOO_MANY = "printed a check of over 16 KiB, or more than 1,000 on one rank that do not hold"
# What a rank reports when another has gone.
_NCCL_PEER_LOST = re.compile(r"ncclRemoteError|remote process exited")
PEER_LOST = re.compile(
    rf"Connection (closed|reset) by peer|Read error \[|Broken pipe|Socket closed|{_NCCL_PEER_LOST.pattern}"
)


@dataclass(frozen=True)
class Failure:
    who: str
    message: str
    frames: str
    summary: str
    signal: str | None = None


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    # One line, then the detail.
    evidence: str
    # Of an error that is understood.
    cause: str | None = None


def _signal_name(status: int | None) -> str | None:
    if status is None or status >= 0:
        return None
    return signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _first_words(exception: str) -> str:
    """The first line, and the next where a colon leads on to it."""
    return re.sub(r":\s*\n\s*", ": ", exception.strip()).splitlines()[0]


def _first_failed(observation: Observation) -> Rank | None:
    """A rank that lost its peer, or that the launcher stopped, is the cause only where there is no other."""

    def order(rank: Rank) -> tuple[bool, bool, float | None]:
        stopped = rank.status == -signal.SIGTERM and not rank.exception
        # NCCL's watchdog raises nothing: it logs its reason and aborts the process.
        lost_on_nccl = rank.status == -signal.SIGABRT and _NCCL_PEER_LOST.search(rank.log)
        return stopped, bool(PEER_LOST.search(rank.exception) or lost_on_nccl), rank.failed_at

    return min((rank for rank in observation.ranks if rank.failed_at is not None), key=order, default=None)


def first_failure(observation: Observation) -> Failure | None:
    if rank := _first_failed(observation):
        who = f"rank {rank.rank}"
        if rank.exception:
            return Failure(who, rank.exception, rank.traceback, _first_words(rank.exception))
        name = _signal_name(rank.status)
        return Failure(who, rank.log, rank.log, name or f"exit status {rank.status}: {_last_line(rank.log)}", name)
    if observation.ending == "exit" and (observation.launcher_status or any(r.status != 0 for r in observation.ranks)):
        log = observation.launcher_log
        return Failure("launcher", log, log, _last_line(log) or "ended without its ranks")
    return None


def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(re.search(pattern, text, re.DOTALL))


def _matches(signature: Signature, observation: Observation, wrong: list[checks.Check]) -> bool:
    failure, ranks = first_failure(observation), len(observation.ranks)
    if signature.wrong and not (wrong and all(check.is_wrong_as(signature.wrong, ranks) for check in wrong)):
        return False
    if signature.hang:
        table = [[_found(pattern, stack) for pattern in signature.hang] for stack in observation.stacks.values()]
        return observation.ending == "hang" and all(map(any, table)) and all(map(any, zip(*table, strict=True)))
    if observation.ending != "exit":
        return False
    if not (signature.message or signature.signal):
        return failure is None
    return (
        failure is not None
        and _found(signature.message, failure.message)
        and _found(signature.frame, failure.frames)
        and signature.signal in (None, failure.signal)
    )


def _trouble(observation: Observation, wrong: list[checks.Check]) -> str | None:
    """What went wrong, if anything did."""
    failure = first_failure(observation)
    if observation.ending != "exit":
        places = (f"rank {rank} in {_innermost(stack)}" for rank, stack in observation.stacks.items())
        heading = "hang" if observation.ending == "hang" else "timed out, with no proof of a hang"
        details = [f"rank {rank}:\n{stack}" for rank, stack in observation.stacks.items()]
        earlier = [f"before that, {failure.who}: {failure.summary}"] if failure else []
        return "\n".join([": ".join(filter(None, [heading, ", ".join(places)])), *earlier, *details])
    if failure:
        return f"{failure.who}: {failure.summary}\n{failure.frames.strip()}"
    return _show(wrong) or None


def _innermost(stack: str) -> str:
    functions = re.findall(r'", line \d+, in (\S+)', stack)
    return functions[-1] if functions else "an unknown place"


def _show(shown: list[checks.Check]) -> str:
    return "\n".join(f"rank {check.rank}: {check.line}" for check in shown)


def _judge_own_script(observation: Observation, printed: list[checks.Check], wrong: list[checks.Check]) -> Verdict:
    """With no header, any failure is the failure."""
    if trouble := _trouble(observation, [check for check in wrong if check.values]):
        failure = first_failure(observation)
        unproven = observation.ending == "timeout" or (failure and failure.who == "launcher")
        return Verdict("error" if unproven else "fail", trouble)
    if wrong:
        return Verdict("error", f"a check's values are no Python literals: {_show(wrong)}")
    if observation.too_many_checks:
        return Verdict("error", _TOO_MANY)
    return Verdict("pass", _show(printed) or "every rank ran to the end")


def judge(
    observation: Observation, header: Header | None, device: Device, meets: Callable[[str], bool] = lambda _: False
) -> Verdict:
    """`meets` says whether the stack satisfies a requirement."""
    first = _first_failed(observation)
    if first and first.exit.startswith("skip:"):
        return Verdict("skip", first.exit.removeprefix("skip:").strip())
    printed = [checks.parse(rank.rank, line) for rank in observation.ranks for line in rank.checks]
    wrong = [check for check in printed if not check.holds]
    if header is None:
        return _judge_own_script(observation, printed, wrong)
    if observation.too_many_checks:
        return Verdict("error", _TOO_MANY)
    trouble = _trouble(observation, wrong)
    if trouble is None:
        return Verdict("pass", _show(printed)) if printed else Verdict("error", "ran to the end, but printed no check")

    def matches(signature: Signature) -> bool:
        applies = signature.device in (None, device) and all(map(meets, signature.when))
        return applies and _matches(signature, observation, wrong)

    # Explanations come first: one may say that on this stack the same symptom has another cause.
    for explanation in header.explained:
        if matches(explanation):
            return Verdict("error", trouble, explanation.cause)
    return Verdict("fail" if any(map(matches, header.signature)) else "error", trouble)
