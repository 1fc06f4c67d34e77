"""One `watch`, from the command's start to its end."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TextIO

from ddp_repros.base.errors import UserError, explain
from ddp_repros.instack import watcher
from ddp_repros.judge.traces.finding import Finding, Unchecked
from ddp_repros.judge.traces.folder import Folder, Report
from ddp_repros.judge.traces.waits import Standstill
from ddp_repros.watch.command import Command, variables

# In seconds. Judging takes at most a hundredth of the time, unless that would mean the longest pause.
_PAUSE, _LONGEST_PAUSE = 0.25, 5
# For a finding that local SGD could yet explain to be told; and for the other ranks to take their last step.
_DOUBT, _STRAGGLERS = 10, 20
# Before it is told that the ranks wait for a slow one; and for one that has still to start.
_SLOW, _SLOW_START = 6, 30


class Listener(Protocol):
    def found(self, finding: Finding) -> None: ...

    def say(self, text: str) -> None: ...


@dataclass(frozen=True)
class Watched:
    status: int
    report: Report
    # Whether --steps ended the command.
    was_stopped: bool = False


class _Narrator:
    """Tells each thing once, as soon as it is known."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._first_seen: dict[str, float] = {}
        self._told: set[str] = set()
        self._waits: dict[object, float] = {}

    def tell(self, report: Report) -> None:
        now = time.monotonic()
        for finding in report.findings:
            # One more look lets the other ranks' events come in.
            waited = now - self._first_seen.setdefault(finding.check, now)
            if finding.check not in self._told and waited > (_DOUBT if finding.is_provisional else 0):
                self._told.add(finding.check)
                self._listener.found(finding)
        for check in self._told - {finding.check for finding in report.findings}:
            self._told.remove(check)
            self._listener.say(f"{check} is withdrawn: what the job did next explains it.")
        if standstill := report.standstill:
            self._tell_of(standstill)

    def _tell_of(self, standstill: Standstill) -> None:
        """A wait that comes round in each epoch, as for an evaluation, is told again only if it gets far longer."""
        least = 0 if standstill.is_deadlock else _SLOW_START if standstill.is_at_start else _SLOW
        place = standstill.odd, standstill.is_deadlock
        if standstill.seconds >= max(least, 8 * self._waits.get(place, 0)) and not (
            standstill.is_deadlock and "deadlock" in self._first_seen
        ):
            self._waits[place] = max(standstill.seconds, 1)
            self._listener.say(" ".join(standstill.sentences))


class _Following:
    def __init__(
        self, arguments: Sequence[str], out: Path, steps: int | None, listener: Listener, output: TextIO | None
    ) -> None:
        token = os.urandom(6).hex()
        self._stop_file = out / (token + watcher.STOP)
        self._folder, self._narrator, self._listener = Folder(out, token), _Narrator(listener), listener
        self._report = self._folder.report()
        self._is_whole = True
        self._first_held: float | None = None
        self._command = Command(arguments, variables(out, token, steps), output)

    def _look(self, is_over: bool) -> None:
        if not self._is_whole:
            return
        try:
            self._folder.read(is_over)
            self._report = self._folder.report(is_over)
        except Exception as error:
            # Whatever it is, the job must not end with it.
            self._is_whole = False
            reason = explain(error) if isinstance(error, UserError | OSError) else repr(error)
            unchecked = [*self._report.unchecked, Unchecked("the rest of the job", reason)]
            self._report = replace(self._report, unchecked=unchecked)
            self._listener.say(f"the traces cannot be judged any further, and the job goes on: {reason}")

    def _has_taken_its_steps(self) -> bool:
        jobs = [ranks for ranks in self._folder.jobs() if any(rank.ended("held") for rank in ranks)]
        if not jobs:
            return False
        self._first_held = self._first_held or time.monotonic()
        are_all_held = all(rank.end or rank.has_given_up for ranks in jobs for rank in ranks)
        return are_all_held or time.monotonic() - self._first_held > _STRAGGLERS

    def _stop(self) -> None:
        """A held rank ends by itself with status 0, and torchrun then does too, with no report of a failure."""
        held = [rank.start for ranks in self._folder.jobs() for rank in ranks if rank.ended("held")]
        spared = {start.pid for start in held} | {start.parent for start in held if start.restart is not None}
        processes = self._command.stop_all_but(spared)
        try:
            self._stop_file.touch()
        finally:
            self._command.finish(processes)

    def run(self) -> Watched:
        due = 0.0
        while (status := self._command.wait(_PAUSE)) is None:
            if (started := time.monotonic()) < due:
                continue
            used = time.process_time()
            self._look(is_over=False)
            due = started + min(100 * (time.process_time() - used), _LONGEST_PAUSE)
            if self._has_taken_its_steps():
                # Before the others are ended, which is no fault of theirs.
                self._look(is_over=True)
                self._stop()
                return Watched(0, self._report, was_stopped=True)
            self._narrator.tell(self._report)
        self._look(is_over=True)
        return Watched(status, self._report)


def follow(
    arguments: Sequence[str], out: Path, steps: int | None, listener: Listener, output: TextIO | None
) -> Watched:
    """`output` takes the place of the command's standard output."""
    return _Following(arguments, out, steps, listener, output).run()
