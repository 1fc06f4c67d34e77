"""What a run says while it works."""

from collections.abc import Callable, Iterator

from ddp_repros.base.words import count
from ddp_repros.plan.request import Request
from ddp_repros.results.compare import Result
from ddp_repros.run.agenda import Agenda
from ddp_repros.run.ledger import Progress
from ddp_repros.views.table import name


def _box(request: Request) -> str:
    return f"{count(len(request.gpus), 'GPU')} ({request.gpus[0].name})" if request.gpus else "CPU"


def opening(agenda: Agenda, done: int = 0) -> Iterator[str]:
    stacks, request = agenda.stacks, agenda.request
    which = f" ({', '.join(stack.name for stack in stacks)})" if 0 < len(stacks) <= 3 else ""
    skipped = len(agenda.jobs) - len(agenda.runnable)
    cells = count(len(agenda.runnable), "cell") + (f" (and {skipped} to skip)" if skipped else "")
    yield (
        f"{count(len(stacks), 'stack')}{which}, {cells} on {_box(request)};"
        f" about {agenda.gigabytes} GB to install, and {count(agenda.minutes, 'minute')} in all."
    )
    for stack, reason in request.unfit.items():
        yield f"Skipping {stack}: {reason}."
    if done:
        yield f"Resuming an interrupted run: {count(done, 'cell')} finished already (--fresh starts over)."


def _line(number: int, total: int, result: Result) -> str:
    cell = result.cell
    note = (not result.is_users and result.objection) or (cell.headline if cell.outcome != "pass" else "")
    status = " [new]" if result.is_new else ""
    counter = f"[{number:>{len(str(total))}}/{total}]"
    return f"{counter} {cell.qualified_outcome:5} {name(cell)}{status} {cell.seconds:.1f}s  {note[:160]}".rstrip()


class OpeningOnly(Progress):
    """For a front that shows each cell itself."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    def say(self, text: str) -> None:
        self._write(text)

    def begun(self, agenda: Agenda, done: int) -> None:
        for text in opening(agenda, done):
            self._write(text)


class Lines(OpeningOnly):
    def finished(self, number: int, total: int, result: Result) -> None:
        self._write(_line(number, total, result))
