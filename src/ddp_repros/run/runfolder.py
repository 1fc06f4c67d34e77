"""A run's folder under results/runs: its request, its logs and its cells."""

import datetime
import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.base.files import write_atomically
from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.catalogue.repro import load
from ddp_repros.plan.jobs import Job, Request, plan
from ddp_repros.results.cell import Cell, read_cells, write_cells


@dataclass(frozen=True)
class Note:
    """What a run found out about a stack or the box, which no one cell shows."""

    text: str
    # Whether it makes the run's exit status 1.
    fails: bool = False


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def request_file(self) -> Path:
        return self.path / "request.json"

    @property
    def cells_file(self) -> Path:
        return self.path / "cells.json"

    @property
    def table_file(self) -> Path:
        return self.path / "table.txt"

    @property
    def marker(self) -> Path:
        """Exists until the run has finished, and is locked while it is going."""
        return self.path / "unfinished"

    @cached_property
    def request(self) -> Request:
        return Request.model_validate_json(self.request_file.read_bytes())

    @cached_property
    def jobs(self) -> dict[str, Job]:
        return {job.name: job for script in self.request.scripts for job in plan(load(Path(script)), self.request)}

    def logs(self, job: Job) -> Path:
        name = re.sub(r"[^\w.-]+", "_", job.repro.id).lstrip("._")[-200:]
        return self.path / job.stack.name / "--".join([name, *job.variant])

    def note(self, note: Note) -> None:
        write_atomically(self.path / "notes" / f"{fingerprint(note.text)}.json", json.dumps(asdict(note)))

    @property
    def notes(self) -> list[Note]:
        """Its own and, on Slurm, its tasks'."""
        files = [*self.path.glob("notes/*.json"), *self.path.glob("tasks/*/notes/*.json")]
        return sorted((Note(**json.loads(file.read_text())) for file in files), key=lambda note: note.text)

    def keep(self, job: Job, cell: Cell) -> None:
        write_cells(self.logs(job) / "cell.json", [cell])

    def finished(self, job: Job) -> Cell | None:
        """The job's cell from before an interruption. An unexplained error may be the interruption itself."""
        with suppress(FileNotFoundError, UserError):
            (cell,) = read_cells(self.logs(job) / "cell.json")
            if cell.digest == job.digest and not cell.is_unexplained:
                return cell
        return None


def _conditions(request: Request) -> Request:
    """Without what may change between two attempts at one run."""
    return request.replace(gpus=tuple(gpu.replace(places=1) for gpu in request.gpus))


def _resumable(request: Request) -> list[Path]:
    # The data behind a user's script may have changed since. An existing environment's state is in the request.
    if not all(load(Path(script)).header for script in request.scripts):
        return []
    found = []
    for marker in sorted(paths.runs().glob("*/unfinished"), reverse=True):
        with suppress(FileNotFoundError, ValueError):
            if _conditions(RunFolder(marker.parent).request).model_dump() == _conditions(request).model_dump():
                found.append(marker.parent)
    return found


@contextmanager
def open_run(request: Request, *, fresh: bool = False, at: Path | None = None) -> Iterator[RunFolder]:
    """The newest interrupted run of the same request, or else a new one."""
    stamp = datetime.datetime.now(datetime.UTC).strftime("%Y%m%d-%H%M%S")
    new = paths.runs() / f"{stamp}-{os.urandom(3).hex()}"
    for path in [at] if at else [*([] if fresh else _resumable(request)), new]:
        folder = RunFolder(path.absolute())
        path.mkdir(parents=True, exist_ok=True)
        with open(folder.marker, "a") as marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            write_atomically(folder.request_file, request.model_dump_json())
            try:
                yield folder
            except OSError as error:
                # A failed write, as on a full disk, does not name its file.
                error.filename = error.filename or str(folder.path)
                raise
            return
    raise UserError(f"{at}: another run is using this folder")
