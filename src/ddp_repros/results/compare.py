"""Cells against the record, and what that makes of a run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ddp_repros.catalogue.repro import Repro
from ddp_repros.results.cell import Cell


def _releases(cell: Cell, packages: Iterable[str]) -> list[str]:
    return [cell.versions.get(name, "").split("+")[0] for name in packages]


def _is_same_script(cell: Cell, other: Cell) -> bool:
    return (other.repro, other.fix, other.digest) == (cell.repro, cell.fix, cell.digest)


def counterpart(cell: Cell, repro: Repro, recorded: Iterable[Cell]) -> Cell | None:
    """The record of the same cell on the same stack and setting; by preference on the same hardware."""

    def same(other: Cell) -> bool:
        return (
            _is_same_script(cell, other)
            and other.stack == cell.stack
            and other.setting.is_like(cell.setting)
            and _releases(other, repro.libraries) == _releases(cell, repro.libraries)
            # A CPU-only wheel has no NCCL, so it says nothing against a record made with one.
            and ("nccl" in cell.versions or "nccl" not in other.versions or cell.outcome != "skip")
        )

    candidates = [] if cell.unrun else filter(same, recorded)
    return max(candidates, key=lambda other: (other.hardware == cell.hardware, other.date), default=None)


def _is_plain(cell: Cell) -> bool:
    return cell.device == "cpu" and cell.nodes == 1


def baseline(cell: Cell, repro: Repro, recorded: Iterable[Cell]) -> Cell | None:
    """For a cell on CUDA or on several nodes: the record on one CPU node, with the same releases of what it uses."""
    if cell.unrun or _is_plain(cell):
        return None
    candidates = (
        other
        for other in recorded
        if _is_plain(other)
        and _is_same_script(cell, other)
        and _releases(other, repro.packages) == _releases(cell, repro.packages)
    )
    return max(candidates, key=lambda other: (other.stack == cell.stack, other.ranks == cell.ranks), default=None)


def differs(cell: Cell, other: Cell) -> bool:
    # An intermittent failure may stay away for a whole run; with a fix it must.
    if cell.runs and not cell.fix and {cell.outcome, other.outcome} == {"pass", "fail"}:
        return False
    return cell.outcome != other.outcome


@dataclass(frozen=True)
class Result:
    """A cell, and what the record led one to expect of it."""

    cell: Cell
    expected: Cell | None = None
    # Only where nothing is expected. A difference from it is shown, and fails no run.
    baseline: Cell | None = None
    # Of a user's script, which has no record.
    is_users: bool = False

    @property
    def is_new(self) -> bool:
        return not (self.expected or self.cell.unrun or self.is_users)

    @property
    def is_changed(self) -> bool:
        return self.expected is not None and differs(self.cell, self.expected)

    @property
    def departs(self) -> bool:
        """From the baseline, where that ran at all."""
        return self.baseline is not None and self.baseline.outcome != "skip" and differs(self.cell, self.baseline)

    @property
    def is_surprise(self) -> bool:
        if self.is_users:
            return self.cell.outcome != "pass"
        if self.cell.outcome != "error":
            return self.is_changed or self.departs
        known = self.expected or self.baseline
        return not (known and known.cause and known.cause == self.cell.cause)

    @property
    def objection(self) -> str | None:
        """Why this cell, taken alone, fails a run."""
        cell = self.cell
        if self.is_users:
            return {"fail": "the script failed", "error": "the script could not be judged"}.get(cell.outcome)
        if cell.disagreement:
            return f"THE LAUNCHERS DISAGREE: torchrun gave {cell.outcome}, and the warm launcher {cell.disagreement}"
        if cell.is_unexplained:
            return f"unexplained error: {cell.headline}"
        if self.expected and self.is_changed:
            return f"{cell.outcome}, but recorded as {self.expected.outcome}: {cell.headline}"
        return None


def against_record(cell: Cell, repro: Repro, recorded: Sequence[Cell]) -> Result:
    expected = counterpart(cell, repro, recorded)
    return Result(cell, expected, None if expected else baseline(cell, repro, recorded), not repro.header)


def overrule(warm: Cell, torchrun: Cell) -> Cell:
    """torchrun's cell, with a note if the warm launcher's was different."""
    return torchrun.replace(
        disagreement=f"{warm.outcome} ({warm.headline})" if differs(torchrun, warm) else warm.disagreement
    )


def _is_new_failure(result: Result) -> bool:
    known_on_cpu = result.baseline is not None and result.baseline.outcome == "fail"
    return result.is_new and result.cell.outcome == "fail" and not (result.cell.fix or known_on_cpu)


def objections(results: Sequence[Result], recorded: Iterable[Cell] = ()) -> list[str]:
    """Every reason for exit status 1 that the cells give. A passing fix may be among `recorded`."""
    found = [f"{result.cell.name}: {result.objection}" for result in results if result.objection]
    cells = [result.cell for result in results]
    fixed = {cell.key.unfixed for cell in (*cells, *recorded) if cell.fix and cell.outcome == "pass"}
    found += [
        f"{result.cell.name}: a new failure with no passing fix: {result.cell.headline}"
        for result in results
        if _is_new_failure(result) and result.cell.key not in fixed
    ]
    if all(cell.outcome == "skip" for cell in cells):
        found.append("nothing ran")
    return found
