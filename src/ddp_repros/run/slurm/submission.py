"""The submitting side: find or make the run's folder, follow its tasks, and make one run of them."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.base.files import write_atomically
from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.base.words import count
from ddp_repros.plan.choice import Choice
from ddp_repros.plan.jobs import Job
from ddp_repros.plan.request import Options, Request
from ddp_repros.results import record
from ddp_repros.results.cell import Cell, write_cells
from ddp_repros.run import request
from ddp_repros.run.cell import lost
from ddp_repros.run.ledger import Ledger, Run
from ddp_repros.run.runfolder import RunFolder, new_name
from ddp_repros.run.slurm import slurm
from ddp_repros.run.slurm.follow import Follower
from ddp_repros.run.slurm.task import Narrator, Task

DEFAULT_MINUTES = 60
# Unless Slurm binds it, a task sees all the node's cores and would use them.
_CPU_WORKERS = 2
# Exists until the tasks' cells have been gathered. Not a local run's marker, which would let one resume here.
_OPEN = "uncollected"


@dataclass(frozen=True)
class Cluster:
    """What the command line says of each task."""

    partition: str | None = None
    account: str | None = None
    gpus: int | None = None
    minutes: int | None = None


def _queue(path: Path) -> slurm.Queue:
    return slurm.Queue(f"ddp-repros-{path.name}", path / "slurm")


@contextmanager
def _attach(
    wanted: Request, resources: slurm.Resources, fresh: bool, say: Callable[[str], None]
) -> Iterator[RunFolder]:
    """The uncollected run of the same request on the same kind of node, or else a new one."""
    key = fingerprint(wanted.as_json(), resources.partition, resources.gpus)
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
        folder = RunFolder(paths.runs() / f"{new_name()}-slurm-{key}")
        write_atomically(folder.request_file, wanted.as_json())
        (folder.path / _OPEN).touch()
        try:
            yield folder
        except UserError:
            if not (folder.path / "slurm" / "jobs.json").exists():
                shutil.rmtree(folder.path)
            raise
    finally:
        lock.release()


def _jobs(folder: RunFolder, task: Task) -> list[Job]:
    return [job for job in folder.jobs.values() if job.stack.name == task.stack.name]


def _gather(folder: RunFolder, tasks: Sequence[Task], given_up: dict[str, str]) -> list[Cell]:
    cells = []
    for task in tasks:
        jobs = _jobs(folder, task)
        cells += (own := task.cells(jobs))
        if reason := given_up.get(task.stack.name):
            present = {(cell.repro, cell.fix) for cell in own}
            absent = (job for job in jobs if (job.repro.id, job.fix_name) not in present)
            cells += [lost(job, reason).replace(hardware="unknown") for job in absent]
    return cells


def _resources(cluster: Cluster, options: Options, workers: int | None) -> slurm.Resources:
    minutes = cluster.minutes or DEFAULT_MINUTES
    if options.device == "cuda":
        gpus = cluster.gpus or options.ranks or 2
        return slurm.Resources(cluster.partition, cluster.account, 2 * gpus, gpus, minutes)
    if cluster.gpus:
        raise UserError("--gpus goes with --device cuda")
    return slurm.Resources(cluster.partition, cluster.account, workers or _CPU_WORKERS, 0, minutes)


def run(
    choice: Choice,
    options: Options,
    cluster: Cluster,
    narrator: Narrator,
    say: Callable[[str], None],
    *,
    workers: int | None,
    fresh: bool,
) -> Run:
    # A login node may have no GPU, so every stack is taken to fit.
    chosen = choice.resolve(lambda _: True, record.failing_on)
    options, resources = options.replace(all_gpus_on=chosen.newest), _resources(cluster, options, workers)
    if options.device == "cpu":
        workers = resources.cpus
    slurm.require()
    wanted = request.checked(chosen.repros, chosen.stacks, options)
    stacks = [stack for stack in chosen.stacks if any(repro.runs_on(stack) for repro in chosen.repros)]
    with _attach(wanted, resources, fresh, say) as folder:
        tasks = [
            Task(folder.path / "tasks" / stack.name, wanted.scripts, stack, options, workers, narrator)
            for stack in stacks
        ]
        for task in tasks:
            task.reopen_if_stale(_jobs(folder, task))
        follower = Follower(_queue(folder.path), tasks, resources, say)
        try:
            follower.follow()
        except KeyboardInterrupt:
            follower.cancel()
            write_cells(folder.cells_file, cells := _gather(folder, tasks, {}))
            # As in a local run: the data behind a user's script may change.
            if not all(repro.header for repro in chosen.repros):
                (folder.path / _OPEN).unlink()
            say(f"Interrupted, with {count(len(cells), 'finished cell')} in {paths.from_here(folder.cells_file)}.")
            raise
        ledger = Ledger(folder, narrator(say))
        ledger.enter(_gather(folder, tasks, follower.lost))
        (folder.path / _OPEN).unlink()
        return ledger.conclude()
