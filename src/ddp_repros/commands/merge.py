"""`merge`: runs from other machines into the record."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ddp_repros.base.errors import UserError
from ddp_repros.base.words import count
from ddp_repros.results import record
from ddp_repros.results.cell import read_cells
from ddp_repros.results.merge import Offer, merge
from ddp_repros.results.redact import redact
from ddp_repros.run.runfolder import RunFolder


def _require_plain(folder: RunFolder) -> None:
    """What `--record` refuses must not reach the record this way either."""
    if not folder.request_file.exists():
        return
    try:
        request = folder.request
    except ValueError:
        raise UserError(f"{folder.request_file}: truncated, or not a run's request") from None
    if request.arguments or not request.confirm:
        raise UserError(f"{folder.path}: a run with script arguments or --no-confirm cannot be recorded")


def _read(run: Path) -> Iterator[Offer]:
    """A killed run has no cells.json, but each finished cell has its own file."""
    files = sorted([*run.rglob("cells.json"), *run.rglob("cell.json")]) if run.is_dir() else [run]
    if not files:
        raise UserError(f"{run}: not a run folder: it holds no cells.json or cell.json")
    for folder in dict.fromkeys(file.absolute().parents[2 if file.name == "cell.json" else 0] for file in files):
        _require_plain(RunFolder(folder))
    for file in files:
        yield from (Offer(cell, str(run)) for cell in read_cells(file))


def _conflict(offers: Sequence[Offer]) -> str:
    cell = offers[0].cell
    heading = f"CONFLICT {cell.name} ({cell.device}, {cell.setting.layout}, {cell.backend}, {cell.hardware})"
    sides = (
        f"  {each.cell.outcome} in {each.source}, {each.cell.date}: {redact(each.cell.headline)}" for each in offers
    )
    return "\n".join([heading, *sides])


def main(runs: list[Path]) -> int:
    record.require_writable()
    merged = merge(offer for run in runs for offer in _read(run))
    for reason, cells in merged.left_out.items():
        print(f"Left out, {redact(reason)}\n  {', '.join(dict.fromkeys(cell.name for cell in cells.values()))}")
    for sides in merged.conflicts:
        print(_conflict(sides))
    print(
        f"{count(len(merged.recorded), 'cell')} recorded, {merged.agreeing} already in the record,"
        f" {len(merged.conflicts)} in conflict, {sum(map(len, merged.left_out.values()))} left out."
    )
    return 1 if merged.conflicts or not (merged.recorded or merged.agreeing) else 0
