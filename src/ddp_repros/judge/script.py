"""The verdict on a script with no header, in which any failure is the failure."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ddp_repros.base import words
from ddp_repros.judge.checks import Tally
from ddp_repros.judge.failure import Failure, first_failure, signal_name
from ddp_repros.judge.traces.finding import Finding
from ddp_repros.judge.verdict import Verdict, grouped, left_early, of_failure, of_stall
from ddp_repros.launch.frames import Frames
from ddp_repros.launch.observation import Observation, Rank

# These say that the script could not start here, and nothing of DDP.
_NOT_STARTED = {"ImportError", "SyntaxError"}


def _own_line(frames: Frames) -> str | None:
    own = next((frame for frame in frames if frame.is_users), None)
    return f'"{own.file}:{own.line}", in {own.function}: {own.source}' if own else None


def _whereabouts(rank: Rank, seen: Observation) -> str:
    if line := _own_line(seen.stall.frames.get(rank.rank, ())):
        return f"at {line}"
    if line := _own_line(rank.left_at):
        return f"{'raised' if rank.exception else 'exited'} at {line}"
    if line := _own_line(rank.found_at):
        return f"at {line}"
    if rank.status:
        return f"ended by {signal_name(rank.status) or f'exit status {rank.status}'}"
    return "ran to the end" if rank.has_ended else "in an unknown place"


def _with_whereabouts(verdict: Verdict, seen: Observation) -> Verdict:
    """Every rank's own line comes straight after the first line."""
    by_number = {rank.rank: rank for rank in seen.ranks}
    places = grouped(by_number, lambda number: _whereabouts(by_number[number], seen))
    headline, _, rest = verdict.evidence.partition("\n")
    parts = ("\n".join(f"{who} {place}" for who, place in places.items()), rest, *verdict.details)
    return replace(verdict, evidence=headline, details=tuple(filter(None, parts)))


def _without_ddp(seen: Observation) -> str | None:
    if seen.parent and not seen.ranks:
        return "no rank was seen: only those of torch.multiprocessing's spawn and start_processes can be"
    if len(seen.ranks) == 1:
        return None
    if any(rank.has_accelerate_alone for rank in seen.ranks):
        return "no DDP ran: accelerate fell back to one process each. On CPU, give it cpu=True, or Trainer use_cpu"
    if alone := [rank.rank for rank in seen.ranks if not rank.backend or rank.group_size == 1]:
        return f"no DDP ran: {words.ranks(alone)} shared no process group with another"
    return None


def _judge(seen: Observation, failure: Failure | None, checks: Tally) -> Verdict:
    if seen.ending != "exit":
        return _with_whereabouts(of_stall("fail" if seen.ending == "hang" else "error", seen, failure), seen)
    if failure and (failure.is_launchers or _NOT_STARTED.intersection(failure.exception_types)):
        return of_failure("error", failure)
    if failure:
        return _with_whereabouts(of_failure("fail", failure), seen)
    if checks.wrong:
        return Verdict("fail", "\n".join(checks.wrong))
    if checks.unreadable:
        return Verdict("error", "a check's values are no Python literals: " + "\n".join(checks.unreadable))
    if reason := left_early(seen):
        return _with_whereabouts(Verdict("error", reason), seen)
    if reason := _without_ddp(seen):
        return Verdict("error", reason)
    return Verdict("pass", "\n".join(checks.holding) or "every rank ran to the end")


def _with_findings(verdict: Verdict, seen: Observation, findings: Sequence[Finding]) -> Verdict:
    """The script's own failure comes first. An error that says that it never trained as a job stands too."""
    if not findings or not (verdict.outcome == "pass" or seen.ending == "timeout"):
        return verdict
    lines = [f"{finding.check}: at {finding.where}. {finding.summary}" for finding in findings]
    rest = (verdict.evidence, *verdict.details) if seen.ending == "timeout" else ()
    return Verdict("fail", "\n".join(lines), details=rest)


def judge(seen: Observation, checks: Tally, project: Sequence[Path] = (), findings: Sequence[Finding] = ()) -> Verdict:
    """A file under one of the `project` folders is named by its path there."""

    def relative(text: str) -> str:
        for folder in project:
            if folder.parent != folder:
                text = text.replace(f'"{folder}/', '"')
        return text

    failure = first_failure(seen)
    if failure and failure.skip is not None:
        return Verdict("skip", failure.skip)
    verdict = _with_findings(_judge(seen, failure, checks), seen, findings)
    return replace(verdict, evidence=relative(verdict.evidence), details=tuple(map(relative, verdict.details)))
