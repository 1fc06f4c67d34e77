"""Run a request through pytest, with no terminal of pytest's own."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

from ddp_repros.base import paths
from ddp_repros.plan.jobs import Request
from ddp_repros.results.cell import Cell
from ddp_repros.results.compare import Result
from ddp_repros.run.runfolder import RunFolder, open_run
from ddp_repros.schedule.overseer import Overseer
from ddp_repros.views import progress


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    results: list[Result]
    objections: list[str]

    @property
    def cells(self) -> list[Cell]:
        return [result.cell for result in self.results]


def _name(overseer: Overseer) -> object:
    """Registers the overseer under the name by which the plugin finds it."""
    overseer.__name__ = "ddp-repros-overseer"  # type: ignore[attr-defined]
    return overseer


def run(
    request: Request,
    *,
    workers: int | None = None,
    fresh: bool = False,
    at: Path | None = None,
    say: Callable[[str], None] = progress.say,
) -> Run:
    with (
        open_run(request, fresh=fresh, at=at) as folder,
        tempfile.TemporaryDirectory(prefix="ddp-", ignore_cleanup_errors=True) as scratch,
    ):
        overseer = Overseer(folder, Path(scratch), say, workers)
        if not overseer.jobs:
            return Run(folder, [], overseer.conclude_empty())
        workers = overseer.agenda(overseer.jobs.values()).workers
        arguments = [
            *("-p", "ddp_repros.plugin", "-p", "xdist.plugin", "-p", "no:terminal", "-p", "no:cacheprovider"),
            *("-c", os.devnull, "--noconftest", "--assert=plain", "--capture=no", f"--rootdir={folder.path}"),
            f"--junit-xml={folder.path / 'junit.xml'}",
            *([f"--numprocesses={workers}", "--maxschedchunk=1"] if workers > 1 else []),
            str(folder.request_file),
        ]
        # Whatever else is installed or configured for pytest has no say in a run.
        with patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", PYTEST_PLUGINS=""):
            status = pytest.main(arguments, plugins=[_name(overseer)])
    if overseer.problem:
        raise overseer.problem
    if overseer.interrupted:
        say(f"Interrupted; the {len(overseer.results)} finished cells are in {paths.from_here(folder.cells_file)}.")
        raise KeyboardInterrupt
    if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        overseer.objections.append(f"pytest ended with {pytest.ExitCode(status).name}")
    return Run(folder, overseer.results, overseer.objections)
