"""Collect and run cells, in whichever process pytest gives them to."""

from collections.abc import Generator, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pytest

from ddp_repros.plan.jobs import Job
from ddp_repros.results import compare, record
from ddp_repros.results.cell import Cell
from ddp_repros.run.cell import Executor
from ddp_repros.run.runfolder import RunFolder


class CellItem(pytest.Item):
    def __init__(self, *, job: Job, cells: "Cells", **node: Any) -> None:
        super().__init__(**node)
        self.job, self.cells = job, cells
        self.cell: Cell | None = None
        self.extra_keyword_matches.add(job.repro.slug)

    def runtest(self) -> None:
        folder = self.cells.folder
        cell = folder.finished(self.job)
        # What was amiss with the box, such as a missing compiler or a preloaded NCCL, may have been mended.
        if not (cell and cell.is_recordable):
            cell = self.cells.executor.run(self.job, folder.logs(self.job))
        self.cell = cell
        self.user_properties.append(("outcome", cell.outcome))
        if reason := compare.against_record(cell, self.job.repro, record.current(self.job.repro)).objection:
            pytest.fail(f"{reason}\n{cell.evidence}", pytrace=False)
        if cell.outcome == "skip":
            pytest.skip(cell.headline)
        if cell.outcome != "pass":
            pytest.xfail(f"{cell.outcome}: {cell.headline}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.job.repro.path, 0, self.name


class CellFile(pytest.File):
    def __init__(self, *, jobs: list[Job], cells: "Cells", **node: Any) -> None:
        super().__init__(**node)
        self.jobs, self.cells = jobs, cells

    def collect(self) -> Iterator[CellItem]:
        for job in self.jobs:
            yield CellItem.from_parent(self, name=job.name, job=job, cells=self.cells)


def _is_slow(job: Job) -> bool:
    return job.waits_for_watchdog or job.repro.needs.launcher is not None or job.repro.compiles


def _spread(items: list[CellItem]) -> list[CellItem]:
    """Slow cells start early, each followed by a quick one: xdist gives a worker two cells at a time."""
    # Those that wait for NCCL's watchdog come first, so that their waits overlap.
    slow = sorted(
        (item for item in items if _is_slow(item.job)),
        key=lambda item: (not item.job.waits_for_watchdog, not item.job.repro.needs.launcher_args),
    )
    quick = [item for item in items if not _is_slow(item.job)]
    paired = min(len(slow), len(quick))
    return [*chain.from_iterable(zip(slow, quick, strict=False)), *slow[paired:], *quick[paired:]]


class Cells:
    def __init__(self, folder: RunFolder, scratch: Path, names: list[str]) -> None:
        self.folder, self._names = folder, names
        self.executor = Executor(folder, scratch)

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, list[Any], list[Any]]:
        """A repro gives its own cells, in place of being imported as a test module; request.json gives all."""
        others = yield
        jobs = [self.folder.jobs[name] for name in self._names]
        if file_path != self.folder.request_file:
            jobs = [job for job in jobs if job.repro.path == file_path]
        return [CellFile.from_parent(parent, path=file_path, jobs=jobs, cells=self)] if jobs else others

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        cells = sorted((item for item in items if isinstance(item, CellItem)), key=lambda item: item.job.stack.order)
        by_stack = (_spread(list(group)) for _, group in groupby(cells, key=lambda item: item.job.stack.name))
        items[:] = [*(item for item in items if not isinstance(item, CellItem)), *chain.from_iterable(by_stack)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and isinstance(item, CellItem) and item.cell:
            report.ddp_cell = item.cell.model_dump_json()  # type: ignore[attr-defined]
        return report

    def pytest_unconfigure(self) -> None:
        self.executor.close()
