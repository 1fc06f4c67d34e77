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
from ddp_repros.catalogue.repro import Repro, load_named
from ddp_repros.plan.jobs import Job, plan
from ddp_repros.plan.request import Request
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
    def earlier_file(self) -> Path:
        return self.path / "against.json"

    @property
    def table_file(self) -> Path:
        return self.path / "table.txt"

    @property
    def marker(self) -> Path:
        """Exists until the run has finished, and is locked while it is going."""
        return self.path / "unfinished"

    @cached_property
    def request(self) -> Request:
        return Request.model_validate(json.loads(self.request_file.read_text(encoding="utf-8-sig")))

    @cached_property
    def repros(self) -> dict[str, Repro]:
        return {repro.id: repro for repro in map(load_named, self.request.scripts)}

    @cached_property
    def earlier(self) -> dict[tuple[str, str | None], Cell]:
        """By repro and fix: the cells of another stack, against which `check` holds this run's."""
        cells = read_cells(self.earlier_file) if self.earlier_file.exists() else []
        return {(cell.repro, cell.fix): cell for cell in cells if not cell.unrun}

    @cached_property
    def jobs(self) -> dict[str, Job]:
        return {job.name: job for job in plan(self.repros.values(), self.request)}

    def logs(self, job: Job) -> Path:
        name = re.sub(r"[^\w.-]+", "_", job.repro.id, flags=re.ASCII).lstrip("._")[-200:]
        # Two scripts' paths can come to the same name.
        if not job.repro.header and len(self.request.scripts) > 1:
            name += f"-{fingerprint(job.repro.id)[:6]}"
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
        """The job's cell from before an interruption."""
        with suppress(FileNotFoundError, UserError):
            (cell,) = read_cells(self.logs(job) / "cell.json")
            # An unexplained error may be the interruption itself.
            if cell.digest == job.digest and not cell.is_unexplained:
                return cell
        return None


def _comparable(request: Request) -> Request:
    """Without what may change between two attempts at one run."""
    return request.replace(gpus=tuple(gpu.replace(places=1) for gpu in request.gpus))


def latest_run_of(script: Repro) -> tuple[Request, list[Cell]] | None:
    """The latest that ran a user's script as it is now, under whichever name."""
    for file in sorted(paths.runs().glob("*/cells.json"), reverse=True):
        with suppress(UserError, OSError, ValueError):
            same = (cell for cell in read_cells(file) if cell.digest.partition("+")[0] == script.digest)
            if cells := [cell for cell in same if not cell.unrun]:
                return RunFolder(file.parent).request, cells
    return None


def new_name() -> str:
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def _forget_other_conditions(path: Path, request: Request) -> None:
    """A Slurm task comes back to its own folder, on whichever node."""
    earlier = RunFolder(path)
    if earlier.request_file.exists() and earlier.request.conditions != request.conditions:
        for file in (*path.glob("*/*/cell.json"), *path.glob("notes/*.json")):
            file.unlink()


def _resumable(request: Request) -> list[Path]:
    # The data behind a user's script may have changed since. An existing environment's state is in the request.
    if not all(load_named(script).header for script in request.scripts):
        return []
    found = []
    for marker in sorted(paths.runs().glob("*/unfinished"), reverse=True):
        with suppress(FileNotFoundError, ValueError):
            if _comparable(RunFolder(marker.parent).request).model_dump() == _comparable(request).model_dump():
                found.append(marker.parent)
    return found


@contextmanager
def open_run(request: Request, *, fresh: bool = False, at: Path | None = None) -> Iterator[RunFolder]:
    """The newest interrupted run of the same request, or else a new one."""
    new = paths.runs() / new_name()
    for path in [at] if at else [*([] if fresh else _resumable(request)), new]:
        folder = RunFolder(path.absolute())
        path.mkdir(parents=True, exist_ok=True)
        with open(folder.marker, "a") as marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            _forget_other_conditions(path, request)
            write_atomically(folder.request_file, request.as_json())
            try:
                yield folder
            except OSError as error:
                # A failed write, as on a full disk, does not name its file.
                error.filename = error.filename or str(folder.path)
                raise
            return
    raise UserError(f"{at}: another run is using this folder")
