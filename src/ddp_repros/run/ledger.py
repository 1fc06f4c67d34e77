"""The one account of a run: it compares each cell with the record, stores it, and concludes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from ddp_repros.base import paths
from ddp_repros.plan.jobs import Job
from ddp_repros.results import compare, junit, record
from ddp_repros.results.cell import Cell, update_cells, write_cells
from ddp_repros.results.compare import Result
from ddp_repros.results.staleness import is_current
from ddp_repros.run.agenda import Agenda, draw_up
from ddp_repros.run.runfolder import RunFolder


class Progress:
    """What a run has to tell while it works. This one tells nobody; views/progress.py has one that does."""

    def begun(self, agenda: Agenda, done: int) -> None:
        """`done` cells were finished before an interruption."""

    def finished(self, number: int, total: int, result: Result) -> None:
        pass

    def say(self, text: str) -> None:
        pass


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    results: list[Result]
    # Every reason for exit status 1.
    objections: list[str]

    @property
    def cells(self) -> list[Cell]:
        return [result.cell for result in self.results]


class Ledger:
    def __init__(self, folder: RunFolder, progress: Progress, workers: int | None = None) -> None:
        self.folder, self._progress = folder, progress
        self.agenda = draw_up(folder.repros.values(), folder.request, workers)
        self._results: list[Result] = []
        self._expected = 0

    def begin(self, jobs: Sequence[Job]) -> None:
        """With the agenda's jobs, or those of them that were selected."""
        self._expected = len(jobs)
        if jobs:
            done = sum(self.folder.finished(job) is not None for job in jobs)
            self._progress.begun(replace(self.agenda, jobs=list(jobs)), done)

    def _deliver(self, cells: Collection[Cell]) -> None:
        """To where the request wants them: the record, a results file, both or neither."""
        request = self.folder.request
        if request.record:
            stacks = {stack.name: stack for stack in request.stacks}
            true_to_pins = (cell for cell in cells if is_current(cell, self.folder.repros[cell.repro], stacks))
            if recordable := [cell for cell in true_to_pins if cell.is_recordable]:
                record.save(recordable)
        if request.out:
            with FileLock(paths.cache() / "locks" / "out"):
                update_cells(Path(request.out), cells)

    def enter(self, cells: Collection[Cell]) -> None:
        """Cells that are safe in some run's folder already."""
        for cell in cells:
            recorded = self.agenda.recorded[cell.repro]
            self._results.append(compare.against_record(cell, self.folder.repros[cell.repro], recorded))
        self._deliver(cells)

    def add(self, job: Job, cell: Cell) -> None:
        self.folder.keep(job, cell)
        self.enter([cell])
        # A stack that the box cannot run was named once, at the start.
        if job.stack.name not in self.folder.request.unfit:
            self._progress.finished(len(self._results), self._expected, self._results[-1])

    def write_down(self) -> list[Result]:
        """The cells so far, in the order of a report."""
        places = {stack.name: place for place, stack in enumerate(self.folder.request.stacks)}

        def order(result: Result) -> tuple[str, int, int, str]:
            return result.cell.repro, places[result.cell.stack], result.cell.ranks, result.cell.fix or ""

        results = sorted(self._results, key=order)
        write_cells(self.folder.cells_file, (result.cell for result in results))
        junit.write(self.folder.path / "junit.xml", results)
        return results

    def conclude(self) -> Run:
        results, only_missing = self.write_down(), self.folder.request.only_missing
        self.folder.marker.unlink(missing_ok=True)
        if only_missing and not (results or self._expected):
            return Run(self.folder, [], [])
        # With --missing, the fix that passes may be one that did not have to run again.
        known = [cell for cells in self.agenda.recorded.values() for cell in cells] if only_missing else []
        objections = compare.objections(results, known) + [note.text for note in self.folder.notes if note.fails]
        if self._expected > len(results):
            objections.append(f"{self._expected - len(results)} cells did not run")
        return Run(self.folder, results, objections)
