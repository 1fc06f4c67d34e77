"""The result of one cell, and the file that holds results; docs/results.md is the reference."""

import datetime
import json
from collections.abc import Iterable
from pathlib import Path

from ddp_repros.errors import UserError
from ddp_repros.files import write_atomically
from ddp_repros.model import Backend, Device, Model, Outcome
from ddp_repros.repro import Repro

FORMAT = 1


class Cell(Model):
    repro: str
    fix: str | None
    stack: str
    device: Device
    outcome: Outcome
    seconds: float
    versions: dict[str, str]
    ranks: int
    backend: Backend
    hardware: str
    launcher: str
    date: datetime.date
    digest: str
    evidence: str
    # Why an `error` happens, once that is understood.
    cause: str | None = None
    # What the cell shows, where that is less than the whole failure.
    label: str | None = None
    # k of n, for an intermittent failure.
    failures: int | None = None
    runs: int | None = None
    # The stack's cut-off for uploads.
    as_of: datetime.date | None = None
    # A `skip` that says something of the box or the request, and nothing of the stack.
    unrun: bool = False
    # What the warm launcher said, where torchrun said otherwise.
    disagreement: str | None = None

    @property
    def key(self) -> tuple[str, str, str, int, str, str, str]:
        return self.repro, self.stack, self.device, self.ranks, self.backend, self.hardware, self.fix or ""

    @property
    def name(self) -> str:
        return f"{self.repro}{f' --fix {self.fix}' if self.fix else ''} on {self.stack}"

    @property
    def headline(self) -> str:
        return self.cause or self.evidence.partition("\n")[0]

    @property
    def is_unexplained(self) -> bool:
        return self.outcome == "error" and not self.cause

    @property
    def is_recordable(self) -> bool:
        return not (self.unrun or self.is_unexplained)

    def is_stale(self, repro: Repro) -> bool:
        return self.digest != repro.digest


class _File(Model):
    format: int
    cells: list[Cell]


def read_cells(path: Path) -> list[Cell]:
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path}: truncated, or not a results file: {error}") from None
    if not isinstance(data, dict) or "format" not in data:
        raise UserError(f"{path}: not a results file: it has no format version")
    if data["format"] != FORMAT:
        raise UserError(f"{path}: unknown format version {data['format']!r}; this release reads version {FORMAT}")
    return _File.parse(data, path).cells


def write_cells(path: Path, cells: Iterable[Cell]) -> None:
    """One cell a line, so that a diff shows which cells changed."""
    lines = ",\n".join(cell.model_dump_json(exclude_defaults=True) for cell in cells)
    write_atomically(path, f'{{"format": {FORMAT}, "cells": [\n{lines}\n]}}\n')


def as_json(cells: Iterable[Cell]) -> str:
    return json.dumps([cell.model_dump(mode="json") for cell in cells], indent=1)
