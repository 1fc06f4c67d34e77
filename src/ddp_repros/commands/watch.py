"""`watch`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from json import dumps
from pathlib import Path
from tempfile import TemporaryDirectory

from ddp_repros.base import words
from ddp_repros.base.errors import UserError
from ddp_repros.judge.traces.finding import Finding
from ddp_repros.views import findings
from ddp_repros.views.terminal import say
from ddp_repros.watch.follow import follow


class _Terminal:
    def found(self, finding: Finding) -> None:
        self.say(findings.describe(finding))

    def say(self, text: str) -> None:
        # A closed terminal is no reason to leave the job.
        with suppress(OSError):
            say(f"\nwatch: {text}\n")


@contextmanager
def _folder(out: Path | None) -> Iterator[Path]:
    if out is None:
        with TemporaryDirectory(prefix="ddp-watch-", ignore_cleanup_errors=True) as name:
            yield Path(name)
        return
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out}: not a folder")
    out.mkdir(parents=True, exist_ok=True)
    if not os.access(out, os.W_OK | os.X_OK):
        raise UserError(f"--out {out}: cannot be written to")
    yield out.absolute()


def main(command: Sequence[str], out: Path | None, steps: int | None, json: bool) -> int:
    with _folder(out) as folder:
        watched = follow(command, folder, steps, _Terminal(), output=sys.stderr if json else None)
    report = watched.report
    stopped = f"stopped after {words.count(steps or 0, 'step')}, as asked.\n\n" if watched.was_stopped else "done.\n\n"
    _Terminal().say(stopped + findings.of_report(report))
    if json:
        found = [findings.as_data(finding) for finding in report.findings]
        scope = {"ranks": report.ranks, "steps": report.steps}
        print(dumps({"status": watched.status, "watched": scope, "findings": found}, indent=1))
    return watched.status or int(bool(report.findings) or not report.ranks)
