"""`diagnose`."""

import sys
from json import dumps
from pathlib import Path
from typing import Any

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import repro
from ddp_repros.diagnosis import sample
from ddp_repros.diagnosis.failure import Failure, first_failure
from ddp_repros.diagnosis.log import Log
from ddp_repros.diagnosis.match import Match, matches
from ddp_repros.diagnosis.sample import Sample
from ddp_repros.results.redact import redact

IN_FULL = 3


def _read(name: str) -> Sample:
    is_piped = name == "-"
    with open(0 if is_piped else name, "rb", buffering=1 << 20, closefd=not is_piped) as stream:
        kept = sample.read(stream)
    place, start = "standard input" if is_piped else name, kept.pieces[0][1] if kept.pieces else ""
    if not start.strip() and len(kept.pieces) < 2:
        raise UserError(f"{place}: the log is empty")
    if start.count("\ufffd") > len(start) / 5:
        raise UserError(f"{place}: not text; for a compressed log, use zcat LOG | ddp-repros diagnose -")
    return kept


def _entry(found: repro.Repro, confidence: str, line: int, evidence: str, decide: str | None) -> dict[str, Any]:
    return {
        "repro": found.id,
        "confidence": confidence,
        "title": found.title,
        "line": line,
        "evidence": redact(evidence),
        "decide": decide,
        "fixes": [{"name": name, "summary": fix.summary, "helps": fix.helps} for name, fix in found.fixes.items()],
    }


def _of_match(log: Log, match: Match) -> dict[str, Any]:
    quote = match.clue.quote
    return _entry(match.repro, match.confidence, log.lines[quote.index].number, quote.text, match.decide)


def _describe(entry: dict[str, Any], in_full: bool) -> str:
    lines = [f"{entry['confidence']} {entry['repro']}: {entry['title']}"]
    if in_full:
        lines.append(f"line {entry['line']}: {entry['evidence']}")
    if entry["decide"]:
        lines.append(f"check: {entry['decide']}")
    if in_full:
        lines += [f"{'fix' if fix['helps'] else 'no help'} ({fix['name']}): {fix['summary']}" for fix in entry["fixes"]]
    return "\n  ".join(lines)


def _root(log: Log, first: Failure | None) -> str:
    if not first:
        return "No failure found in this log."
    line = log.lines[first.quote.index]
    details = [f"line {line.number}", None if line.rank is None else f"rank {line.rank}", first.signal]
    place, text = ", ".join(filter(None, details)), redact(first.quote.text)
    if first.kind == "echo":
        return f"This log shows only that a process failed or was stopped; look in each rank's log.\n  {place}: {text}"
    return f"First failure ({place}):\n  {text}"


def _of_traces(path: Path, json: bool) -> int:
    from ddp_repros.judge.traces import folder
    from ddp_repros.views import findings

    report = folder.judge(path)
    if not report.ranks:
        raise UserError(f"{path}: a folder with no trace of `watch --out` in it; name one log file")
    print(findings.of_report(report), file=sys.stderr if json else sys.stdout)
    if json:
        pairs = ((finding, each) for finding in report.findings for each in findings.repros_of(finding))
        print(dumps([_entry(each, "possible", 0, f"{f.where}: {f.summary}", None) for f, each in pairs], indent=2))
    return 0


def main(log: str, json: bool) -> int:
    if Path(log).is_dir():
        return _of_traces(Path(log), json)
    repros, kept = repro.catalogue(), _read(log)
    lines = Log(kept)
    first = first_failure(lines)
    entries = [_of_match(lines, match) for match in matches(lines, first, repros)]
    notes = [_root(lines, first)] if first or not entries else []
    if kept.left_out:
        notes.append(f"{kept.left_out} places in the middle that mention an error were not examined.")
    if not entries:
        notes.append("No repro matches.")
    if json:
        print(*notes, sep="\n", file=sys.stderr)
        print(dumps(entries, indent=2))
    else:
        details = [_describe(entry, place < IN_FULL or not entry["decide"]) for place, entry in enumerate(entries)]
        more = [f"For the cause and the affected versions: ddp-repros show {entry['repro']}" for entry in entries[:1]]
        print(*notes, *details, *more, sep="\n\n")
    return 0
