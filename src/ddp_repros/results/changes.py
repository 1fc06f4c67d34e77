"""What became of each cell between two stacks."""

from collections.abc import Iterable
from dataclasses import dataclass

from ddp_repros.results import compare
from ddp_repros.results.cell import Cell

# In the order of a report.
KINDS = (
    "newly failing",
    "newly fixed",
    "fix no longer works",
    "fails differently",
    "new error",
    "new skip",
    "fix now works",
    "now runs",
)


@dataclass(frozen=True)
class Change:
    kind: str
    before: Cell
    after: Cell

    @property
    def is_bad(self) -> bool:
        return self.after.outcome in ("error", "skip") or (self.before.outcome, self.after.outcome) == ("pass", "fail")


def kind_of(before: Cell, after: Cell) -> str | None:
    if not compare.differs(after, before):
        if after.outcome == "error" and (after.is_unexplained or after.cause != before.cause):
            return "new error"
        return (
            "fails differently" if before.outcome == after.outcome == "fail" and before.manner != after.manner else None
        )
    if after.outcome == "skip":
        return "new skip"
    if before.outcome == "pass":
        return "fix no longer works" if after.fix else {"fail": "newly failing", "error": "new error"}[after.outcome]
    if after.outcome == "error":
        return "fails differently" if before.outcome == "fail" else "new error"
    if before.outcome == "fail":
        return "fix now works" if after.fix else "newly fixed"
    return "now runs"


def pair(before: Iterable[Cell], after: Iterable[Cell]) -> list[tuple[Cell, Cell]]:
    earlier = {(cell.repro, cell.fix): cell for cell in before if not cell.unrun}
    return [(earlier[key], cell) for cell in after if (key := (cell.repro, cell.fix)) in earlier and not cell.unrun]


def between(pairs: Iterable[tuple[Cell, Cell]]) -> list[Change]:
    found = [Change(kind, before, after) for before, after in pairs if (kind := kind_of(before, after))]
    return sorted(found, key=lambda change: KINDS.index(change.kind))
