"""The repro x stack table, for a terminal."""

import io
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ddp_repros.cell import Cell
from ddp_repros.repro import Repro


def outcome(cell: Cell) -> str:
    shown = f"{cell.outcome} {cell.failures} of {cell.runs}" if cell.runs and cell.failures else cell.outcome
    return f"{shown} ({cell.label})" if cell.label else shown


def entry(cells: Sequence[Cell]) -> list[str]:
    """One repro on one stack: its own outcome and, beside a failure, what each fix did."""
    plain = next((cell for cell in cells if not cell.fix), None)
    lines = [outcome(plain) if plain else "-"]
    failing = not plain or plain.outcome == "fail"
    for cell in cells:
        if cell.fix and (failing or (plain and plain.outcome == "pass" and cell.outcome in ("fail", "error"))):
            verb = {"pass": "fixed by", "fail": "still fails with" if failing else "fails with"}.get(cell.outcome)
            lines.append(f"{verb or f'{cell.outcome} with'} {cell.fix}")
    return lines


def render(cells: Iterable[Cell], rows: Mapping[str, str], stacks: Sequence[str]) -> str:
    """`rows` gives each repro's heading. Stacks that do not fit the terminal go into further tables."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        grid[cell.repro, cell.stack].append(cell)
    width = shutil.get_terminal_size((120, 24)).columns
    console = Console(file=io.StringIO(), width=width, record=True)
    step = max(1, (width - 40) // 26)
    for start in range(0, len(stacks), step):
        names = stacks[start : start + step]
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in ("repro", *names):
            table.add_column(Text(heading), overflow="fold")
        for repro_id, heading in rows.items():
            table.add_row(Text(heading), *(Text("\n".join(entry(grid[repro_id, name]))) for name in names))
        console.print(table, "")
    return "".join(line.rstrip() + "\n" for line in console.export_text().splitlines())


def heading(repro: Repro) -> str:
    return f"{repro.id} {repro.slug} ({repro.header.category.replace('-', ' ')})" if repro.header else repro.id
