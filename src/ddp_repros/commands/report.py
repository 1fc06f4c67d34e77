"""`report`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ddp_repros.catalogue import matrix, repro
from ddp_repros.results import record
from ddp_repros.results.cell import Cell, as_json
from ddp_repros.views import table
from ddp_repros.views.terminal import say


def main(html: Path | None, names: Sequence[str], groups: Sequence[str], json: bool) -> None:
    repros, known = repro.catalogue(), matrix.load()
    stacks = known.select(names, groups if names or groups else ["all"])
    if html:
        from ddp_repros.views.site import write_site

        write_site(html, repros, stacks)
        say(f"Wrote {html / 'index.html'}")
        if not json:
            return
    chosen = {stack.name for stack in stacks}
    current = {each.id: record.current(each) for each in repros}
    cells = [cell for own in current.values() for cell in own if cell.stack in chosen or not (names or groups)]
    if stale := [each.id for each in repros if len(current[each.id]) < len(record.stored(each.id))]:
        say(f"Stale cells are left out, of: {' '.join(stale)}")
    if json:
        print(as_json(cells))
        return
    usual_ranks = {each.id: each.needs.ranks for each in repros}
    places: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        usual = (cell.device, cell.ranks, cell.nodes) == ("cpu", usual_ranks[cell.repro], 1)
        places[cell.device, cell.hardware + ("" if usual else f", {table.spread(cell)}")].append(cell)
    for (device, hardware), own in sorted(places.items()):
        present = {cell.stack for cell in own}
        # What `bisect` recorded shows in `show` and in the site's timelines.
        columns = [
            name for name in (*known.stacks, *sorted(n for n in present if n.startswith("local-"))) if name in present
        ]
        rows = {each.id: table.heading(each) for each in repros if any(cell.repro == each.id for cell in own)}
        print(f"{device} ({hardware})\n\n{table.render(own, rows, columns)}")
    for device in sorted({"cpu", "cuda"} - {device for device, _ in places}):
        print(f"Nothing is recorded on {device}.")
