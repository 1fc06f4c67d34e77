"""`diagnose`."""

import sys
from json import dumps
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


def _entry(log: Log, match: Match) -> dict[str, Any]:
    return {
        "repro": match.repro.id,
        "confidence": match.confidence,
        "title": match.repro.title,
        "line": log.lines[match.clue.quote.index].number,
        "evidence": redact(match.clue.quote.text),
        "decide": match.decide,
        "fixes": [
            {"name": name, "summary": fix.summary, "helps": fix.helps} for name, fix in match.repro.fixes.items()
        ],
    }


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


def main(log: str, json: bool) -> int:
    repros, kept = repro.catalogue(), _read(log)
    lines = Log(kept)
    first = first_failure(lines)
    entries = [_entry(lines, match) for match in matches(lines, first, repros)]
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
