"""The one process that sees a whole run: it announces it, builds ahead, keeps each cell, and sets the exit status."""

import os
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pytest

from ddp_repros.base.errors import UserError, explain
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import store, uv
from ddp_repros.plan.jobs import Job
from ddp_repros.results import compare, record
from ddp_repros.results.cell import Cell, write_cells
from ddp_repros.results.compare import Result
from ddp_repros.run.agenda import Agenda, recorded_for, still_wanted
from ddp_repros.run.cell import Executor
from ddp_repros.run.runfolder import RunFolder
from ddp_repros.views import progress, summary


class Overseer:
    def __init__(
        self, folder: RunFolder, scratch: Path, say: Callable[[str], None] | None = None, workers: int | None = None
    ) -> None:
        """Without `say`, pytest's own terminal shows the run."""
        self.folder, self.scratch, self._say, self._chosen_workers = folder, scratch, say, workers
        # Read once, so that --record does not make a cell its own expectation.
        self._recorded = recorded_for(folder.jobs.values())
        self._known = [cell for cells in self._recorded.values() for cell in cells] * folder.request.only_missing
        self.jobs = {job.name: job for job in still_wanted(folder.jobs.values(), self._recorded)}
        self.results: list[Result] = []
        self.objections: list[str] = []
        self.problem: UserError | OSError | None = None
        self.interrupted = False
        self._selected: list[Job] = []
        self._ahead: list[Stack] = []
        self._workers: list[int] = []
        self._crashes: list[str] = []

    def agenda(self, jobs: Iterable[Job]) -> Agenda:
        return Agenda(self.folder.request, list(jobs), self._recorded, self._chosen_workers)

    def conclude_empty(self) -> list[str]:
        """The objections to a run with no cell, which pytest need not be started for."""
        write_cells(self.folder.cells_file, [])
        self.folder.marker.unlink()
        return [] if self.folder.request.only_missing else ["nothing ran"]

    def _begin(self, config: pytest.Config, node_ids: Iterable[str]) -> None:
        if self._selected:
            return
        self._selected = [self.jobs[name] for each in node_ids if (name := each.partition("::")[2]) in self.jobs]
        agenda = self.agenda(self._selected)
        self._ahead = list(agenda.stacks)
        done = sum(self.folder.finished(job) is not None for job in self._selected)
        say = self._say or config.pluginmanager.getplugin("terminalreporter").write_line
        for line in progress.opening(agenda, done):
            say(line)

    def _build_ahead(self, current: Stack) -> None:
        def prepare(stack: Stack) -> None:
            # A worker meets the same fault, and reports it.
            with suppress(uv.BuildError, OSError), closing(Executor(self.folder, self.scratch)) as executor:
                executor.prepare(stack)

        if current not in self._ahead:
            return
        del self._ahead[: self._ahead.index(current) + 1]
        # Two torches have to fit at once.
        if self._ahead and store.budget(0) > 2 * store.TORCH_BYTES:
            threading.Thread(target=prepare, args=self._ahead[:1], daemon=True).start()

    def pytest_sessionstart(self) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        handed = {"folder": str(self.folder.path), "scratch": str(self.scratch), "jobs": list(self.jobs)}
        node.workerinput["ddp_repros"] = handed
        self._workers.append(node.gateway._rinfo().pid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: list[str]) -> None:
        self._begin(node.config, ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not session.config.option.collectonly:
            self._begin(session.config, (item.nodeid for item in session.items))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        job = self.jobs.get(report.nodeid.partition("::")[2])
        if not job or report.when in ("setup", "teardown"):
            return
        if not hasattr(report, "ddp_cell"):
            self._crashes.append(f"{job.name}: the harness crashed: {report.longreprtext.strip().splitlines()[-1]}")
            return
        cell = Cell.model_validate_json(report.ddp_cell)
        self.results.append(compare.against_record(cell, job.repro, self._recorded[cell.repro]))
        # A stack that the box cannot run was named once, at the start.
        if self._say and job.stack.name not in self.folder.request.unfit:
            self._say(progress.line(len(self.results), len(self._selected), self.results[-1]))
        try:
            self.folder.keep(job, cell)
            record.deliver([cell], self.folder.request)
        except (UserError, OSError) as error:
            self.problem = error
            pytest.exit(explain(error), 2)
        self._build_ahead(job.stack)

    def pytest_keyboard_interrupt(self) -> None:
        self.interrupted = True
        # xdist would let each worker finish its cell first.
        for pid in self._workers:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.results.sort(key=lambda result: (result.cell.repro, self._place(result.cell)))
        try:
            write_cells(self.folder.cells_file, (result.cell for result in self.results))
        except OSError as error:
            self.problem = self.problem or error
        if self.interrupted:
            return
        self.folder.marker.unlink()
        self.objections = compare.objections(self.results, self._known) + self._crashes
        self.objections += [note.text for note in self.folder.notes if note.fails]
        if (missing := len(self._selected) - len(self.results)) and not self._crashes:
            self.objections.append(f"{missing} cells did not run")
        if self.objections and session.exitstatus == pytest.ExitCode.OK and not session.config.option.collectonly:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _place(self, cell: Cell) -> tuple[int, int, str]:
        return [stack.name for stack in self.folder.request.stacks].index(cell.stack), cell.ranks, cell.fix or ""

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.results:
            terminalreporter.write(summary.of_run(self.folder, self.results, self.objections))
