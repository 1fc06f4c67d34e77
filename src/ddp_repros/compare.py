"""Cells against the record, and what that makes of a run."""

from collections.abc import Iterable, Sequence

from ddp_repros.cell import Cell
from ddp_repros.matrix import PACKAGES


def _releases(cell: Cell) -> list[str]:
    return [cell.versions.get(name, "").split("+")[0] for name in PACKAGES]


def counterpart(cell: Cell, recorded: Iterable[Cell]) -> Cell | None:
    """The record of the same cell on the same stack, device and rank count; by preference on the same hardware."""

    def same(other: Cell) -> bool:
        return (
            (other.repro, other.fix, other.stack, other.device) == (cell.repro, cell.fix, cell.stack, cell.device)
            and (other.ranks, other.backend, other.digest) == (cell.ranks, cell.backend, cell.digest)
            and _releases(other) == _releases(cell)
            # A CPU-only wheel has no NCCL, so it says nothing against a record made with one.
            and ("nccl" in cell.versions or "nccl" not in other.versions or cell.outcome != "skip")
        )

    candidates = [] if cell.unrun else filter(same, recorded)
    return max(candidates, key=lambda other: (other.hardware == cell.hardware, other.date), default=None)


def differs(cell: Cell, other: Cell) -> bool:
    # An intermittent failure may stay away for a whole run; with a fix it must.
    if cell.runs and not cell.fix and {cell.outcome, other.outcome} == {"pass", "fail"}:
        return False
    return cell.outcome != other.outcome


def overrule(warm: Cell, torchrun: Cell) -> Cell:
    """torchrun's cell, with a note if the warm launcher's was different."""
    return torchrun.but(
        disagreement=f"{warm.outcome} ({warm.headline})" if differs(torchrun, warm) else warm.disagreement
    )


def objection(cell: Cell, expected: Cell | None) -> str | None:
    """Why this cell, taken alone, fails a run."""
    if cell.disagreement:
        return f"THE LAUNCHERS DISAGREE: torchrun gave {cell.outcome}, and the warm launcher {cell.disagreement}"
    if cell.is_unexplained:
        return f"unexplained error: {cell.headline}"
    if expected and differs(cell, expected):
        return f"{cell.outcome}, but recorded as {expected.outcome}: {cell.headline}"
    return None


def objections(results: Sequence[tuple[Cell, Cell | None]], recorded: Iterable[Cell] = ()) -> list[str]:
    """Every reason for exit status 1, from each cell and its record. A passing fix may be among `recorded`."""
    found = [f"{cell.name}: {reason}" for cell, expected in results if (reason := objection(cell, expected))]
    cells = [cell for cell, _ in results]
    fixed = {cell.key[:-1] for cell in (*cells, *recorded) if cell.fix and cell.outcome == "pass"}
    found += [
        f"{cell.name}: a new failure with no passing fix: {cell.headline}"
        for cell, expected in results
        if cell.outcome == "fail" and not (cell.fix or expected or cell.key[:-1] in fixed)
    ]
    if all(cell.outcome == "skip" for cell in cells):
        found.append("nothing ran")
    return found
