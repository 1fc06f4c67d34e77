"""The repro x stack table, for a terminal."""

import io
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ddp_repros.catalogue.repro import Repro
from ddp_repros.results.cell import Cell

VERBS = {"pass": "passes", "fail": "fails", "error": "could not be judged", "skip": "was skipped"}


def spread(cell: Cell) -> str:
    """Its ranks and backend, and where that is not plain, how they were spread."""
    nodes = f" on {cell.nodes} nodes" if cell.nodes > 1 else ""
    return f"{cell.ranks} x {cell.setting.backend}{nodes}{', shared GPU' if cell.shared_gpu else ''}"


def _is_wide(cell: Cell) -> bool:
    return cell.ranks > 2


def name(cell: Cell) -> str:
    return f"{cell.name}, {cell.ranks} ranks" if _is_wide(cell) else cell.name


def column(cell: Cell) -> str:
    """A stack's cells on many ranks stand beside its others."""
    return f"{cell.stack}, {cell.ranks} ranks" if _is_wide(cell) else cell.stack


def entry(cells: Sequence[Cell]) -> list[str]:
    """One repro on one stack: its own outcome and, beside a failure, what each fix did."""
    plain = next((cell for cell in cells if not cell.fix), None)
    lines = [plain.qualified_outcome if plain else "-"]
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
    by_stack: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        grid[cell.repro, column(cell)].append(cell)
        by_stack[cell.stack].add(column(cell))
    columns = [each for stack in stacks for each in sorted(by_stack[stack])]
    width = shutil.get_terminal_size((120, 24)).columns
    console = Console(file=io.StringIO(), width=width, record=True)
    step = max(1, (width - 40) // 26)
    for start in range(0, len(columns), step):
        names = columns[start : start + step]
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in ("repro", *names):
            table.add_column(Text(heading), overflow="fold")
        for repro_id, heading in rows.items():
            table.add_row(Text(heading), *(Text("\n".join(entry(grid[repro_id, each]))) for each in names))
        console.print(table, "")
    return "".join(line.rstrip() + "\n" for line in console.export_text().splitlines())


def heading(repro: Repro) -> str:
    return f"{repro.id} {repro.slug} ({repro.header.category.replace('-', ' ')})" if repro.header else repro.id
