"""What `watch` found, for a terminal and as JSON."""

import re
from collections.abc import Iterator
from functools import cache
from textwrap import fill
from typing import Any

from ddp_repros.base import words
from ddp_repros.catalogue.repro import Repro, catalogue
from ddp_repros.judge.traces.finding import Finding, source
from ddp_repros.judge.traces.folder import Report

WIDTH = 116
BLIND_SPOTS = (
    "what is wrong on all ranks alike, such as a loss that is scaled wrongly; a wrong metric; what a checkpoint holds;"
    " buffers and frozen parameters"
)
NO_RANK = (
    "No rank was watched. A rank is a Python process that calls init_process_group, and that gets the PYTHONPATH which"
    " `watch` sets: `python -I`, a container, or a script that replaces PYTHONPATH hides it."
)


@cache
def _catalogue() -> list[Repro]:
    return catalogue()


def repros_of(finding: Finding) -> list[Repro]:
    return [repro for repro in _catalogue() if repro.header and finding.check in repro.header.watch]


def _paragraph(text: str, indent: str = "  ") -> str:
    """Names and lines come from the job, and must not steer the terminal."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", words.printable(text))
    return fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def describe(finding: Finding) -> str:
    lines = [_paragraph(f"{finding.check} at {finding.where}", "")]
    if line := source(finding.places):
        lines.append(_paragraph(line[:200], "  > "))
    lines += [*map(_paragraph, finding.sentences), _paragraph(f"To mend it: {finding.advice}")]
    for repro in repros_of(finding):
        lines.append(_paragraph(f"{repro.id}: {repro.title}"))
        lines += [_paragraph(f"fix ({name}): {fix.summary}", "    ") for name, fix in repro.fixes.items() if fix.helps]
    return "\n".join(lines)


def _scope(report: Report) -> Iterator[str]:
    jobs = f", in the largest of {report.jobs} jobs" if report.jobs > 1 else ""
    yield (
        f"Watched {words.count(report.ranks, 'rank')} for {words.count(report.steps, 'optimiser step')}{jobs}."
        f" Compared the weights at {words.count(report.compared_steps, 'step')}, the inputs of"
        f" {words.count(report.compared_batches, 'training forward')},"
        f" and {words.count(report.compared_calls, 'collective')}."
    )
    yield from (f"Not checked ({each.subject}): {each.reason}." for each in report.unchecked)
    yield f"Never seen by watch: {BLIND_SPOTS}."


def of_report(report: Report) -> str:
    if not report.ranks:
        return _paragraph(NO_RANK, "")
    tally = f"{words.count(len(report.findings), 'finding')}." if report.findings else "No finding."
    scope = "\n".join(_paragraph(line, "") for line in _scope(report))
    return "\n\n".join([*map(describe, report.findings), f"{scope}\n{tally}"])


def as_data(finding: Finding) -> dict[str, Any]:
    return {
        "check": finding.check,
        "summary": finding.summary,
        "where": finding.where,
        "ranks": list(finding.ranks),
        "repros": [repro.id for repro in repros_of(finding)],
    }
