"""One stack of a run: what its node does, and what that leaves on the shared file system."""

import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ddp_repros.base.errors import UserError, explain
from ddp_repros.base.files import write_atomically
from ddp_repros.catalogue import repro
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.plan.jobs import Job
from ddp_repros.results import compare
from ddp_repros.results.cell import Cell, read_cells
from ddp_repros.run import request
from ddp_repros.run.runfolder import RunFolder
from ddp_repros.schedule import run as schedule

# How often a task is submitted, and how often Slurm itself may start one submission.
ATTEMPTS = 3


@dataclass(frozen=True)
class Task:
    path: Path
    scripts: tuple[str, ...]
    stack: Stack
    # The keywords of request.make.
    options: dict[str, Any]
    workers: int | None

    @property
    def progress_file(self) -> Path:
        return self.path / "progress.log"

    @property
    def _faults_file(self) -> Path:
        """Written last. It holds the objections that no cell shows, such as a crash of the harness."""
        return self.path / "faults.json"

    def __call__(self) -> None:
        """On the node, which alone knows its GPUs."""
        # submitit ignores SIGTERM, which would keep a cancelled task on its node.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= ATTEMPTS:
            sys.exit(f"error: Slurm has requeued this task {ATTEMPTS} times")
        self._faults_file.unlink(missing_ok=True)
        try:
            wanted = request.make(
                repro.select(self.scripts), [self.stack], **self.options | {"record": False, "out": None}
            )
            done = schedule.run(wanted, workers=self.workers, at=self.path, say=self._say)
        except (UserError, OSError) as error:
            sys.exit(f"error: {explain(error)}")
        shown = compare.objections(done.results)
        write_atomically(self._faults_file, json.dumps([each for each in done.objections if each not in shown]))

    def _say(self, line: str) -> None:
        with self.progress_file.open("a", encoding="utf-8") as file:
            print(line, file=file)

    @property
    def is_finished(self) -> bool:
        # Listing the folder gets past NFS's memory of a missing file.
        return self.path.is_dir() and self._faults_file in self.path.iterdir()

    @property
    def faults(self) -> list[str]:
        return list(json.loads(self._faults_file.read_text())) if self.is_finished else []

    def cells(self, jobs: list[Job]) -> list[Cell]:
        """All of a finished task's, and of another what it got through."""
        folder = RunFolder(self.path)
        return read_cells(folder.cells_file) if self.is_finished else list(filter(None, map(folder.finished, jobs)))

    def reopen_if_stale(self, jobs: list[Job]) -> None:
        """A repro may have been edited while nobody was attached."""
        digests = {job.repro.id: job.digest for job in jobs}
        if self.is_finished and any(cell.digest != digests[cell.repro] for cell in self.cells(jobs)):
            self._faults_file.unlink()
