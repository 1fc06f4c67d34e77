"""A folder of traces, which is read as it grows."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ddp_repros.base.errors import UserError
from ddp_repros.instack.watcher import GIVEN_UP, TRACE, TRACE_VERSION
from ddp_repros.judge.traces.events import Start
from ddp_repros.judge.traces.finding import Finding, Unchecked
from ddp_repros.judge.traces.job import Job
from ddp_repros.judge.traces.ranks import Rank
from ddp_repros.judge.traces.waits import Standstill

_CHUNK, MAX_LINE, MAX_RANKS = 1 << 16, 1 << 24, 1 << 17
# A trace is left to wait while it is this many calls ahead of another that has more to read.
_LEAD = 20_000
# In seconds: for the last rank's trace to turn up before any is read; and the longest silence of a rank that waits.
_GATHERING, _SILENCE = 3, 60
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass
class _Trace:
    path: Path
    start: Start
    offset: int


@dataclass
class _Gathered:
    job: Job
    traces: list[_Trace] = field(default_factory=list)
    found_at: float = field(default_factory=time.monotonic)

    def takes(self, start: Start) -> bool:
        """Nothing that all ranks know names a job, so one is told from the next by a rank that comes again."""
        if start.rank in self.job.ranks:
            return False
        is_restart = any(
            each.start.parent == start.parent and each.start.restart != start.restart for each in self.traces
        )
        return not is_restart and self.traces[-1].path.stat().st_mtime > start.time - _SILENCE


@dataclass(frozen=True)
class Report:
    # Of the largest job, and the longest.
    ranks: int
    steps: int
    jobs: int
    compared_steps: int
    compared_calls: int
    compared_batches: int
    findings: list[Finding]
    unchecked: list[Unchecked]
    standstill: Standstill | None


def _damaged(path: Path) -> UserError:
    return UserError(f"{path}: damaged, or not a trace of `watch`")


def _opened(path: Path) -> _Trace | None:
    """None until its first line is whole."""
    with path.open("rb") as file:
        line = file.readline(_CHUNK)
    if not line.endswith(b"\n") and len(line) < _CHUNK:
        return None
    try:
        fields = json.loads(line)
        if (version := fields.pop("version")) != TRACE_VERSION:
            raise UserError(f"{path}: a trace of version {version!r}; this release reads version {TRACE_VERSION}")
        del fields["event"]
        start = Start(**fields)
        if not 0 <= start.rank < start.size <= MAX_RANKS:
            raise _damaged(path)
    except _DAMAGE:
        raise _damaged(path) from None
    return _Trace(path, start, len(line))


def _read_on(trace: _Trace, job: Job) -> bool:
    """Whether there was anything new. A last line that is not whole yet is left for later."""
    with trace.path.open("rb") as file:
        file.seek(trace.offset)
        data = file.read(_CHUNK)
        data += b"" if data.endswith(b"\n") else file.readline(MAX_LINE)
    whole = data[: data.rfind(b"\n") + 1]
    if len(data) - len(whole) >= MAX_LINE:
        raise _damaged(trace.path)
    trace.offset += len(whole)
    try:
        job.add(trace.start.rank, json.loads(b"[" + b",".join(whole.splitlines()) + b"]"))
    except _DAMAGE:
        raise _damaged(trace.path) from None
    return bool(whole)


def _read(gathered: _Gathered) -> None:
    """All ranks in turn, so that little has to be kept."""
    ranks = gathered.job.ranks
    unread = [trace for trace in gathered.traces if not ranks[trace.start.rank].end]
    while unread:
        limit = min(ranks[trace.start.rank].calls for trace in unread) + _LEAD
        unread = [each for each in unread if ranks[each.start.rank].calls > limit or _read_on(each, gathered.job)]
        gathered.job.collectives.settle()


class Folder:
    """With a token, only the jobs count that its `watch` has started a rank of."""

    def __init__(self, path: Path, token: str | None = None) -> None:
        self._path, self._token = path, token
        self._known: set[str] = set()
        self._gathered: list[_Gathered] = []
        self._latest: dict[object, _Gathered] = {}

    def _gather(self, trace: _Trace) -> None:
        start = trace.start
        gathered = self._latest.get((start.meeting, start.size))
        if not (gathered and gathered.takes(start)):
            gathered = self._latest[start.meeting, start.size] = _Gathered(Job(start.size))
            self._gathered.append(gathered)
        gathered.job.join(start)
        gathered.traces.append(trace)
        self._known.add(trace.path.name)

    def _own(self) -> Iterator[_Gathered]:
        return (each for each in self._gathered if self._token in (None, *(t.start.token for t in each.traces)))

    def read(self, is_over: bool = True) -> None:
        names = {path.name for path in self._path.iterdir()}
        new = (_opened(self._path / name) for name in names - self._known if name.endswith(TRACE))
        for trace in sorted(filter(None, new), key=lambda trace: trace.start.time):
            self._gather(trace)
        for gathered in self._own():
            ranks = gathered.job.ranks
            for trace in gathered.traces:
                ranks[trace.start.rank].has_given_up = trace.path.stem + GIVEN_UP in names
            if is_over or len(ranks) == ranks.size or time.monotonic() - gathered.found_at > _GATHERING:
                _read(gathered)

    def jobs(self) -> list[list[Rank]]:
        """The ranks of each, with processes that have no process group."""
        return [list(each.job.ranks.values()) for each in self._own()]

    def report(self, is_over: bool = True) -> Report:
        jobs = [each.job for each in self._own() if each.traces[0].start.meeting is not None]
        judgements = [job.judge(is_over) for job in jobs]
        # One cause is one finding, however many optimisers, groups and restarts it shows in.
        findings: dict[object, Finding] = {}
        for judgement in judgements:
            firsts: dict[str, Finding] = {}
            for finding in judgement.findings:
                first = firsts.setdefault(finding.check, finding)
                findings.setdefault((first.check, first.where), first)
        return Report(
            ranks=max((len(job.ranks) for job in jobs), default=0),
            steps=max((rank.steps for job in jobs for rank in job.ranks.values()), default=0),
            jobs=len(jobs),
            compared_steps=sum(job.replicas.compared_steps for job in jobs),
            compared_calls=sum(job.collectives.compared for job in jobs if job.ranks.size > 1),
            compared_batches=sum(min((len(each.inputs) for each in job.consumed.values()), default=0) for job in jobs),
            findings=list(findings.values()),
            unchecked=list(dict.fromkeys(each for judgement in judgements for each in judgement.unchecked)),
            standstill=judgements[-1].standstill if judgements else None,
        )


def judge(path: Path) -> Report:
    """Of a job that is over."""
    folder = Folder(path)
    try:
        folder.read()
        return folder.report()
    except _DAMAGE as error:
        raise UserError(f"{path}: the traces cannot be judged, as if one were damaged: {error!r}") from None
