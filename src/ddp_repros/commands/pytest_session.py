"""In the pytest process that sees the whole session: hand each cell to the ledger, and set the exit status."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pytest

from ddp_repros.base.errors import UserError, explain
from ddp_repros.plan.jobs import Job
from ddp_repros.results.cell import Cell
from ddp_repros.run.cell import lost
from ddp_repros.run.ledger import Ledger, Run
from ddp_repros.run.runfolder import RunFolder
from ddp_repros.views import progress, summary


class Session:
    def __init__(self, config: pytest.Config, folder: RunFolder, scratch: Path) -> None:
        self._config, self._folder, self._scratch = config, folder, scratch
        self._ledger = Ledger(folder, progress.OpeningOnly(self._write_line))
        self._has_begun = self._is_interrupted = False
        self._run: Run | None = None

    def _write_line(self, text: str) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(text)

    def _job(self, node_id: str) -> Job | None:
        return self._folder.jobs.get(node_id.partition("::")[2])

    def _begin(self, node_ids: Iterable[str]) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._ledger.begin(list(filter(None, map(self._job, node_ids))))

    def pytest_sessionstart(self) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["ddp_repros"] = [bytes(self._folder.path), bytes(self._scratch)]

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._begin(ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not session.config.option.collectonly:
            self._begin(item.nodeid for item in session.items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not (job := self._job(report.nodeid)) or report.when in ("setup", "teardown"):
            return
        if hasattr(report, "ddp_cell"):
            cell = Cell.model_validate_json(report.ddp_cell)
        else:
            cell = lost(job, f"the harness's worker died\n{report.longreprtext}")
        try:
            self._ledger.add(job, cell)
        except (UserError, OSError) as error:
            pytest.exit(explain(error), 2)

    def pytest_keyboard_interrupt(self) -> None:
        self._is_interrupted = True
        # xdist would let each worker finish its cell first.
        for note in self._scratch.glob("*.worker"):
            with suppress(psutil.Error):
                if (worker := psutil.Process(int(note.stem))).ppid() == os.getpid():
                    worker.kill()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_interrupted:
            self._ledger.write_down()
            return
        self._run = self._ledger.conclude()
        if self._run.objections and session.exitstatus == pytest.ExitCode.OK and not session.config.option.collectonly:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._run and self._run.results:
            terminalreporter.write(summary.of_run(self._run))
