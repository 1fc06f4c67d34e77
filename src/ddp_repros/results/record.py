"""The recorded results: one file for each repro."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix
from ddp_repros.catalogue.repro import Repro
from ddp_repros.results.cell import Cell, read_cells, update_cells
from ddp_repros.results.staleness import is_current

if TYPE_CHECKING:
    from ddp_repros.plan.jobs import Request


def stored(repro_id: str) -> list[Cell]:
    path = paths.recorded() / f"{repro_id}.json"
    return read_cells(path) if path.exists() else []


def current(repro: Repro) -> list[Cell]:
    """The stored cells that are not stale."""
    if not repro.header:
        return []
    stacks = matrix.load().stacks
    return [cell for cell in stored(repro.id) if is_current(cell, repro, stacks)]


def everything() -> list[Cell]:
    return [cell for path in sorted(paths.recorded().glob("DDP*.json")) for cell in read_cells(path)]


def require_writable() -> None:
    if paths.root() == paths.PACKAGED:
        raise UserError("the installed record is never changed: record from a checkout, or merge this run into one")


def deliver(cells: Sequence[Cell], request: "Request") -> None:
    """To where the request wants them: the record, a results file, both or neither."""
    from filelock import FileLock

    if request.record and (recordable := [cell for cell in cells if cell.is_recordable]):
        save(recordable)
    if request.out:
        with FileLock(paths.cache() / "locks" / "out"):
            update_cells(Path(request.out), cells)


def save(cells: Iterable[Cell]) -> None:
    """Each cell replaces the one with its key."""
    from filelock import FileLock

    with FileLock(paths.recorded() / ".lock"):
        for repro_id, new in groupby(sorted(cells, key=lambda cell: cell.key), key=lambda cell: cell.repro):
            update_cells(paths.recorded() / f"{repro_id}.json", new)
