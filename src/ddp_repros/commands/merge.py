"""`merge`: runs from other machines into the record."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import Specifier

from ddp_repros.base.errors import UserError
from ddp_repros.base.words import count
from ddp_repros.catalogue import matrix, repro
from ddp_repros.plan.jobs import Request
from ddp_repros.results import compare, record
from ddp_repros.results.cell import Cell, read_cells
from ddp_repros.results.redact import redact
from ddp_repros.run.runfolder import RunFolder


@dataclass(frozen=True)
class _Offer:
    cell: Cell
    source: str


def _require_plain(folder: RunFolder) -> None:
    """What `--record` refuses must not reach the record this way either."""
    if not folder.request_file.exists():
        return
    try:
        request = Request.model_validate_json(folder.request_file.read_text(encoding="utf-8-sig"))
    except ValueError:
        raise UserError(f"{folder.request_file}: truncated, or not a run's request") from None
    if request.arguments or not request.confirm:
        raise UserError(f"{folder.path}: a run with script arguments or --no-confirm cannot be recorded")


def _read(run: Path) -> Iterator[_Offer]:
    """A killed run has no cells.json, but each finished cell has its own file."""
    files = sorted([*run.rglob("cells.json"), *run.rglob("cell.json")]) if run.is_dir() else [run]
    if not files:
        raise UserError(f"{run}: not a run folder: it holds no cells.json or cell.json")
    for folder in dict.fromkeys(file.absolute().parents[2 if file.name == "cell.json" else 0] for file in files):
        _require_plain(RunFolder(folder))
    for file in files:
        yield from (_Offer(cell, str(run)) for cell in read_cells(file))


class _Project:
    """The repros and stacks as they are here, today."""

    def __init__(self) -> None:
        self._repros = {each.id: each for each in repro.catalogue()}
        self._stacks = matrix.load().stacks

    def why_unfit(self, cell: Cell) -> str | None:
        own = self._repros.get(cell.repro)
        if not own or cell.fix not in (None, *own.fixes):
            return "no such repro or fix here"
        if cell.is_stale(own):
            return "stale: the repro has changed"
        stack = self._stacks.get(cell.stack)
        if stack and not stack.takes(cell.repro):
            return "matrix.yaml limits this stack to other repros"
        for name, pin in stack.pins.items() if stack else ():
            if not Specifier(f"=={pin}").contains(cell.versions.get(name, pin), prereleases=True):
                return f"stale: ran with {name} {cell.versions[name]}, and matrix.yaml has {pin}"
        if cell.foreign_nccl:
            return f"the stack loaded NCCL {cell.versions.get('nccl')} in place of its own"
        if not cell.is_recordable:
            return f"{'not run' if cell.unrun else 'unexplained error'}: {cell.headline}"
        return None


def _conflict(offers: Sequence[_Offer]) -> str:
    cell = offers[0].cell
    heading = f"CONFLICT {cell.name} ({cell.device}, {cell.setting.layout}, {cell.backend}, {cell.hardware})"
    sides = (
        f"  {each.cell.outcome} in {each.source}, {each.cell.date}: {redact(each.cell.headline)}" for each in offers
    )
    return "\n".join([heading, *sides])


def main(runs: list[Path]) -> int:
    record.require_writable()
    project = _Project()
    offered: dict[object, list[_Offer]] = defaultdict(list)
    unfit: list[tuple[Cell, str]] = []
    for offer in (offer for run in runs for offer in _read(run)):
        if reason := project.why_unfit(offer.cell):
            unfit.append((offer.cell, reason))
        elif offer not in offered[offer.cell.key]:
            offered[offer.cell.key].append(offer)
    recorded = {cell.key: cell for cell in record.everything() if not project.why_unfit(cell)}

    new, conflicts = [], []
    for offers in offered.values():
        known = recorded.get(offers[0].cell.key)
        sides = [_Offer(known, "the record"), *offers] if known else offers
        if any(compare.differs(sides[0].cell, side.cell) for side in sides):
            conflicts.append(_conflict(sides))
        elif not known:
            # Of two runs of an intermittent failure, the one that saw it says more.
            new.append(max((offer.cell for offer in offers), key=lambda cell: (cell.failures or 0, cell.date)))
    record.save(new)

    left_out: dict[str, dict[object, str]] = defaultdict(dict)
    for cell, reason in unfit:
        if cell.key not in offered:
            left_out[reason][cell.key] = cell.name
    for reason, names in left_out.items():
        print(f"Left out, {redact(reason)}\n  {', '.join(dict.fromkeys(names.values()))}")
    for conflict in conflicts:
        print(conflict)
    print(
        f"{count(len(new), 'cell')} recorded, {len(offered) - len(new) - len(conflicts)} already in the record,"
        f" {len(conflicts)} in conflict, {sum(map(len, left_out.values()))} left out."
    )
    return 1 if conflicts or not offered else 0
