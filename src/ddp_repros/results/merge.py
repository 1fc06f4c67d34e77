"""Which cells from other runs the record takes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ddp_repros.catalogue import matrix
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.repro import Repro, catalogue
from ddp_repros.plan.key import Key
from ddp_repros.results import compare, record
from ddp_repros.results.cell import Cell
from ddp_repros.results.staleness import why_stale


@dataclass(frozen=True)
class Offer:
    cell: Cell
    source: str


@dataclass(frozen=True)
class Merged:
    recorded: list[Cell]
    agreeing: int
    # For each cell in conflict, every side.
    conflicts: list[list[Offer]]
    # Reason -> the cells for which no run had a better one.
    left_out: dict[str, dict[Key, Cell]]


def _why_unfit(cell: Cell, repros: Mapping[str, Repro], stacks: Mapping[str, Stack]) -> str | None:
    repro = repros.get(cell.repro)
    if not repro or cell.fix not in (None, *repro.fixes):
        return "no such repro or fix here"
    if cell.stack in stacks and not stacks[cell.stack].takes(cell.repro):
        return "matrix.yaml limits this stack to other repros"
    if cell.foreign_nccl:
        return f"the stack loaded NCCL {cell.versions.get('nccl')} in place of its own"
    if not cell.is_recordable:
        return f"{'not run' if cell.unrun else 'unexplained error'}: {cell.headline}"
    if reason := why_stale(cell, repro, stacks):
        return f"stale: {reason}"
    return None


def merge(offers: Iterable[Offer]) -> Merged:
    repros, stacks = {repro.id: repro for repro in catalogue()}, matrix.load().stacks
    offered: dict[Key, list[Offer]] = defaultdict(list)
    unfit: list[tuple[Cell, str]] = []
    for offer in offers:
        if reason := _why_unfit(offer.cell, repros, stacks):
            unfit.append((offer.cell, reason))
        elif offer not in offered[offer.cell.key]:
            offered[offer.cell.key].append(offer)
    known = {cell.key: cell for cell in record.everything() if not _why_unfit(cell, repros, stacks)}

    new, conflicts = [], []
    for key, own in offered.items():
        sides = [Offer(known[key], "the record"), *own] if key in known else own
        if any(compare.differs(sides[0].cell, side.cell) for side in sides):
            conflicts.append(sides)
        elif key not in known:
            # Of two runs of an intermittent failure, the one that saw it says more.
            new.append(max((offer.cell for offer in own), key=lambda cell: (cell.failures or 0, cell.date)))
    record.save(new)

    left_out: dict[str, dict[Key, Cell]] = defaultdict(dict)
    for cell, reason in unfit:
        if cell.key not in offered:
            left_out[reason][cell.key] = cell
    return Merged(new, len(offered) - len(new) - len(conflicts), conflicts, left_out)
