"""What a run says at its end: one screen, with the whole of it in the run's table file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import shorten

from ddp_repros.base import paths
from ddp_repros.base.files import write_atomically
from ddp_repros.base.words import count
from ddp_repros.results import compare
from ddp_repros.results.cell import Cell
from ddp_repros.results.compare import Result
from ddp_repros.run.ledger import Run
from ddp_repros.run.runfolder import RunFolder
from ddp_repros.views import script_report, table

SCREEN_LINES, SCREEN_COLUMNS = 40, 160


@dataclass(frozen=True)
class _Section:
    # None for lines that need no heading.
    heading: str | None
    lines: list[str]

    def text(self, limit: int | None = None) -> Iterator[str]:
        """With a limit, in at most that many lines beside the heading."""
        lines = self.lines
        if limit:
            lines = [shorten(line, SCREEN_COLUMNS - 2, placeholder=" ...") for line in self.lines]
            if len(lines) > limit:
                lines = [*lines[: limit - 1], f"... and {len(lines) - limit + 1} more"]
        if self.heading and lines:
            yield f"{self.heading}:"
        yield from (f"  {line}" if self.heading else line for line in lines)


def _not_shown(cells: Sequence[Cell]) -> list[str]:
    """The repros that failed on no stack, by reason."""
    by_repro: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        if not cell.fix:
            by_repro[cell.repro].append(cell)
    by_reason: dict[str, list[str]] = defaultdict(list)
    for repro_id, own in by_repro.items():
        outcomes = {cell.outcome for cell in own}
        if "fail" not in outcomes:
            reason = "passes on the stacks that ran" if "pass" in outcomes else own[-1].headline
            by_reason[reason].append(repro_id)
    return [f"{reason}: {' '.join(ids)}" for reason, ids in by_reason.items()]


def _by_difference(pairs: Sequence[tuple[Cell, Cell]], elsewhere: str) -> list[str]:
    """One line for the same difference on several stacks."""
    stacks: dict[str, list[str]] = defaultdict(list)
    for cell, other in pairs:
        fix = f" --fix {cell.fix}" if cell.fix else ""
        stacks[f"{cell.repro}{fix}: {cell.qualified_outcome}, but {other.outcome} {elsewhere}"].append(
            table.column(cell)
        )
    return [f"{difference} ({'; '.join(names)})" for difference, names in stacks.items()]


def _new(results: Sequence[Result]) -> list[str]:
    new = [result for result in results if result.is_new and result.cell.outcome != "skip"]
    settings = Counter(str(result.cell.setting) for result in new)
    lines = [f"{count(number, 'cell')} on {setting}" for setting, number in settings.most_common()]
    if agreeing := sum(
        result.baseline is not None and result.baseline.outcome == result.cell.outcome for result in new
    ):
        lines.append(f"{agreeing} of these {len(new)} have the outcome that is recorded on one CPU node")
    unseen = (result.cell for result in new if not result.baseline)
    if failures := dict.fromkeys(cell.repro for cell in unseen if cell.outcome == "fail" and not cell.fix):
        lines.append(f"failures with no record to compare with: {' '.join(failures)}")
    return lines


def _sections(folder: RunFolder, results: Sequence[Result], objections: Sequence[str]) -> list[_Section]:
    """Of results that are of repros."""
    changed = [(result.cell, result.expected) for result in results if result.expected and result.is_changed]
    departed = [(result.cell, result.baseline) for result in results if result.baseline and result.departs]
    elsewhere = "CPU" if folder.request.device == "cuda" else "one node"
    unfit = [f"{name}: {reason}" for name, reason in folder.request.unfit.items()]
    usable = [result.cell for result in results if result.cell.stack not in folder.request.unfit]
    return [
        _Section("Differs from the record", _by_difference(changed, "in the record")),
        _Section(f"Differs from {elsewhere}", _by_difference(departed, f"on {elsewhere}")),
        _Section("New", _new(results)),
        _Section("Not shown here", _not_shown(usable)),
        _Section("Stacks that this box cannot run", unfit),
        _Section("Notes", [note.text for note in folder.notes if not note.fails]),
        _Section(None, [f"PROBLEM {objection}" for objection in objections]),
    ]


def _fitted(sections: Sequence[_Section], room: int) -> list[str]:
    """The longest sections give way first."""
    for limit in range(room, 0, -1):
        lines = [line for section in sections for line in section.text(limit)]
        if len(lines) <= room:
            break
    return lines


def _of_scripts(run: Run) -> list[str]:
    jobs = {(job.repro.id, job.stack.name): job for job in run.folder.jobs.values()}
    cells = (result.cell for result in run.results if result.is_users)
    return [script_report.of_cell(cell, run.folder.logs(jobs[cell.repro, cell.stack])) for cell in cells]


def of_run(run: Run) -> str:
    """Also writes the run's table file."""
    folder = run.folder
    if not (run.results or run.objections):
        return "No cell that can run here is missing from the record.\n"
    results, scripts = [result for result in run.results if not result.is_users], _of_scripts(run)
    present = {result.cell.repro for result in results}
    rows = {repro.id: table.heading(repro) for repro in folder.repros.values() if repro.id in present}
    stacks = [stack.name for stack in folder.request.stacks if stack.name not in folder.request.unfit]
    grid = [table.render((result.cell for result in results), rows, stacks)] if results else []
    # A script's own report has said why it fails the run.
    told = compare.objections([result for result in run.results if result.is_users and result.objection])
    sections = _sections(folder, results, [each for each in run.objections if not (scripts and each in told)])
    outcomes = Counter(cell.outcome for cell in run.cells)
    tally = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items()) or "No cells"
    tally += f"; {sum(result.is_new for result in results)} with no record." if results else "."
    whole = [*grid, *scripts, *(line for section in sections for line in section.text()), tally]
    write_atomically(folder.table_file, "\n".join(whole) + "\n")

    ending = ["", f"{tally} Logs: {paths.from_here(folder.path)}"]
    if results:
        ending.append(f"Full table: {paths.from_here(folder.table_file)}")
    lines = _fitted(sections, SCREEN_LINES - len(ending) - 1)
    fits = len(lines) + "".join(grid).count("\n") + len(ending) + 2 <= SCREEN_LINES
    text = "\n".join(["", *(grid if fits else []), *scripts, *lines, *ending])
    return re.sub(r"\n{3,}", "\n\n", text) + "\n"
