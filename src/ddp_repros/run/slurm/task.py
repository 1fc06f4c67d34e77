"""One stack of a run: what its node does, and what that leaves on the shared file system."""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ddp_repros.base.errors import UserError, explain
from ddp_repros.base.files import write_atomically
from ddp_repros.catalogue import repro
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.plan.jobs import Job
from ddp_repros.plan.request import Options
from ddp_repros.results.cell import Cell, read_cells
from ddp_repros.run import local, request
from ddp_repros.run.ledger import Progress
from ddp_repros.run.runfolder import RunFolder

# How often a task is submitted, and how often Slurm itself may start one submission.
ATTEMPTS = 3
# Makes a run's progress into lines, for a function that takes them.
Narrator = Callable[[Callable[[str], None]], Progress]


@dataclass(frozen=True)
class Task:
    path: Path
    scripts: tuple[str, ...]
    stack: Stack
    options: Options
    workers: int | None
    narrator: Narrator

    @property
    def progress_file(self) -> Path:
        return self.path / "progress.log"

    @property
    def _mark(self) -> Path:
        """Written last."""
        return self.path / "finished"

    def __call__(self) -> None:
        """On the node, which alone knows its GPUs. The submitting side writes the record."""
        # submitit ignores SIGTERM, which would keep a cancelled task on its node.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= ATTEMPTS:
            sys.exit(f"error: Slurm has requeued this task {ATTEMPTS} times")
        self._mark.unlink(missing_ok=True)
        try:
            wanted = request.make(
                repro.select(self.scripts), [self.stack], self.options.replace(record=False, out=None)
            )
            local.run(wanted, self.narrator(self._say), workers=self.workers, at=self.path)
        except (UserError, OSError) as error:
            sys.exit(f"error: {explain(error)}")
        except KeyboardInterrupt:
            sys.exit("error: the task was told to end")
        write_atomically(self._mark, "")

    def _say(self, line: str) -> None:
        with self.progress_file.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{line}\n")

    @property
    def is_finished(self) -> bool:
        # Listing the folder gets past NFS's memory of a missing file.
        return self.path.is_dir() and self._mark in self.path.iterdir()

    def cells(self, jobs: list[Job]) -> list[Cell]:
        """All of a finished task's, and of another what it got through."""
        folder = RunFolder(self.path)
        return read_cells(folder.cells_file) if self.is_finished else list(filter(None, map(folder.finished, jobs)))

    def reopen_if_stale(self, jobs: list[Job]) -> None:
        """A repro may have been edited while nobody was attached."""
        digests = {job.repro.id: job.digest for job in jobs}
        if self.is_finished and any(cell.digest != digests[cell.repro] for cell in self.cells(jobs)):
            self._mark.unlink()
