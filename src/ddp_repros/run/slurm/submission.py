"""The submitting side: find or make the run's folder, follow its tasks, and make one run of them."""

import datetime
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.base.files import write_atomically
from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.base.words import count
from ddp_repros.catalogue.repro import Repro
from ddp_repros.judge.verdict import Verdict
from ddp_repros.plan.choice import Chosen
from ddp_repros.plan.jobs import Job, Request
from ddp_repros.results import compare, record
from ddp_repros.results.cell import Cell, write_cells
from ddp_repros.run import request
from ddp_repros.run.cell import cell_of
from ddp_repros.run.runfolder import RunFolder
from ddp_repros.run.slurm import slurm
from ddp_repros.run.slurm.follow import Follower
from ddp_repros.run.slurm.task import Task
from ddp_repros.schedule.run import Run
from ddp_repros.views.progress import say

DEFAULT_MINUTES = 60
# Exists until the tasks' cells have been gathered. Not a local run's marker, which would let one resume here.
_OPEN = "uncollected"


def _queue(path: Path) -> slurm.Queue:
    return slurm.Queue(f"ddp-repros-{path.name}", path / "slurm")


@contextmanager
def _attach(wanted: Request, resources: slurm.Resources, fresh: bool) -> Iterator[RunFolder]:
    """The uncollected run of the same request on the same kind of node, or else a new one."""
    key = fingerprint(wanted.model_dump(mode="json"), resources.partition, resources.gpus)
    paths.runs().mkdir(parents=True, exist_ok=True)
    lock = FileLock(paths.runs() / f".slurm-{key}.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError("the same command is following this run already, perhaps in another shell") from None
    try:
        earlier = max((marker.parent for marker in paths.runs().glob(f"*-slurm-{key}/{_OPEN}")), default=None)
        if earlier and not fresh:
            say(f"Re-attaching to {paths.from_here(earlier)} (--fresh cancels it and starts over).")
            yield RunFolder(earlier)
            return
        if earlier:
            try:
                _queue(earlier).cancel()
            except slurm.Unreachable as error:
                raise UserError(f"could not cancel the jobs of {paths.from_here(earlier)}: {error}") from None
            (earlier / _OPEN).unlink()
        stamp = datetime.datetime.now(datetime.UTC).strftime("%Y%m%d-%H%M%S")
        folder = RunFolder(paths.runs() / f"{stamp}-{os.urandom(3).hex()}-slurm-{key}")
        write_atomically(folder.request_file, wanted.model_dump_json())
        (folder.path / _OPEN).touch()
        try:
            yield folder
        except UserError:
            if not (folder.path / "slurm" / "jobs.json").exists():
                shutil.rmtree(folder.path)
            raise
    finally:
        lock.release()


def _lost(job: Job, reason: str) -> Cell:
    """With no cause, so that it fails the run and is never recorded."""
    return cell_of(job, Verdict("error", reason), hardware="unknown")


def _jobs(folder: RunFolder, task: Task) -> list[Job]:
    return [job for job in folder.jobs.values() if job.stack.name == task.stack.name]


def _gather(folder: RunFolder, tasks: Sequence[Task], lost: dict[str, str]) -> list[Cell]:
    cells = []
    for task in tasks:
        jobs = _jobs(folder, task)
        cells += (own := task.cells(jobs))
        if reason := lost.get(task.stack.name):
            present = {(cell.repro, cell.fix) for cell in own}
            cells += [_lost(job, reason) for job in jobs if (job.repro.id, job.fix_name) not in present]
    stacks = [task.stack.name for task in tasks]
    cells.sort(key=lambda cell: (cell.repro, stacks.index(cell.stack), cell.ranks, cell.fix or ""))
    write_cells(folder.cells_file, cells)
    return cells


def _conclude(folder: RunFolder, repros: Sequence[Repro], cells: list[Cell], faults: list[str]) -> Run:
    by_id, recorded = {repro.id: repro for repro in repros}, {repro.id: record.current(repro) for repro in repros}
    results = [compare.against_record(cell, by_id[cell.repro], recorded[cell.repro]) for cell in cells]
    known = [cell for own in recorded.values() for cell in own] if folder.request.only_missing else []
    record.deliver(cells, folder.request)
    (folder.path / _OPEN).unlink()
    nothing_was_missing = folder.request.only_missing and not cells
    return Run(folder, results, ([] if nothing_was_missing else compare.objections(results, known)) + faults)


def run(
    chosen: Chosen,
    options: dict[str, Any],
    *,
    workers: int | None,
    fresh: bool,
    partition: str | None,
    account: str | None,
    gpus: int | None,
    minutes: int | None,
) -> Run:
    """`options` are the keywords of request.make."""
    repros, device = chosen.repros, options.get("device", "cpu")
    options = options | {"all_gpus_on": chosen.newest}
    if device == "cuda":
        gpus = gpus or options.get("ranks") or 2
        resources = slurm.Resources(partition, account, 2 * gpus, gpus, minutes or DEFAULT_MINUTES)
    elif gpus:
        raise UserError("--gpus goes with --device cuda")
    else:
        # Unless Slurm binds it, a task sees all the node's cores and would use them.
        workers = workers or 2
        resources = slurm.Resources(partition, account, workers, 0, minutes or DEFAULT_MINUTES)
    slurm.require()
    # A login node may have no GPU.
    wanted = request.checked(repros, chosen.stacks, **options)
    stacks = [stack for stack in chosen.stacks if any(repro.runs_on(stack) for repro in repros)]
    with _attach(wanted, resources, fresh) as folder:
        tasks = [Task(folder.path / "tasks" / stack.name, wanted.scripts, stack, options, workers) for stack in stacks]
        for task in tasks:
            task.reopen_if_stale(_jobs(folder, task))
        follower = Follower(_queue(folder.path), tasks, resources)
        try:
            follower.follow()
        except KeyboardInterrupt:
            follower.cancel()
            cells = _gather(folder, tasks, {})
            # As in a local run: the data behind a user's script may change.
            if not all(repro.header for repro in repros):
                (folder.path / _OPEN).unlink()
            say(f"Interrupted, with {count(len(cells), 'finished cell')} in {paths.from_here(folder.cells_file)}.")
            raise
        cells = _gather(folder, tasks, follower.lost)
        return _conclude(folder, repros, cells, [fault for task in tasks for fault in task.faults])
