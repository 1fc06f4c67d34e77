"""What a run says while it works."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ddp_repros import compare
from ddp_repros.cell import Cell
from ddp_repros.jobs import Request
from ddp_repros.matrix import Stack
from ddp_repros.views.table import outcome


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def opening(request: Request, stacks: Sequence[Stack], cells: int, gigabytes: int, done: int) -> Iterator[str]:
    where = f"{count(len(request.gpus), 'GPU')} ({request.gpus[0].name})" if request.gpus else "CPU"
    which = f" ({', '.join(stack.name for stack in stacks)})" if 0 < len(stacks) <= 3 else ""
    yield f"{count(len(stacks), 'stack')}{which}, {count(cells, 'cell')} on {where}; about {gigabytes} GB to install."
    for name, reason in request.unfit.items():
        yield f"Skipping {name}: {reason}."
    if done:
        yield f"Resuming an interrupted run: {count(done, 'cell')} finished already (--fresh starts over)."


def line(number: int, total: int, cell: Cell, expected: Cell | None) -> str:
    note = compare.objection(cell, expected) or (cell.headline if cell.outcome != "pass" else "")
    status = "" if expected or cell.unrun else " [new]"
    counter = f"[{number:>{len(str(total))}}/{total}]"
    return f"{counter} {outcome(cell):5} {cell.name}{status} {cell.seconds:.1f}s  {note[:160]}".rstrip()
