"""One job from start to end: environment, health check, launch, verdict, second opinion."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from packaging.requirements import Requirement

from ddp_repros.base.errors import UserError, explain
from ddp_repros.environments import build, toolchain, uv
from ddp_repros.environments.environment import Facts
from ddp_repros.judge.verdict import Verdict
from ddp_repros.launch import for_job
from ddp_repros.launch.observation import Launch
from ddp_repros.machine.gpus import Gpu
from ddp_repros.machine.reservation import reserve
from ddp_repros.plan.jobs import WARM, Job
from ddp_repros.results import changes, compare, record
from ddp_repros.results.cell import Cell
from ddp_repros.run.attempt import attempt, cell_of
from ddp_repros.run.health import Health
from ddp_repros.run.runfolder import Note
from ddp_repros.run.workbench import Ready, Workbench


def lost(job: Job, reason: str) -> Cell:
    """An error with no cause, so that it fails the run and is never recorded."""
    return cell_of(job, Verdict("error", reason))


def _not_run(job: Job, reason: str, facts: Facts | None = None) -> Cell:
    return cell_of(job, Verdict("skip", reason), facts).replace(unrun=True)


def _with_dependencies(job: Job, ready: Ready, bench: Workbench) -> Ready:
    """A user's script gets what its PEP 723 block asks for, in a copy of the stack. The stack's own pins stay."""
    stack, extras = job.stack, []
    for text in job.repro.dependencies:
        wanted = Requirement(text)
        if stack.rules_out(text):
            name = uv.name_of(text)
            bench.folder.note(Note(f"{job.repro.id} asks for {text}, and ran with {stack.name}'s {stack.pins[name]}"))
        elif wanted.url or wanted.extras or not ready.facts.meets(text):
            extras.append(text)
    if not extras or stack.interpreter:
        return ready
    return bench.prepare(stack.replace(extras=tuple(extras)), is_for_user=True)


def _suited(job: Job, health: Health) -> Job:
    """The job as this box turns out to be able to run it."""
    if job.repro.needs.health_check:
        if job.repro.header and job.request.is_large_box:
            health.try_all_gpus()
        if job.placement.shares_over_nccl and not health.can_share():
            return replace(job, nccl_can_share=False)
    return job


def _missing_tool(job: Job, ready: Ready) -> str | None:
    condition = job.repro.needs.compiler.get(job.request.device)
    if not (condition and ready.facts.meets(condition)):
        return None
    lacks = toolchain.lacking(job.request.device, ready.facts, ready.environment.variables())
    return " ".join(map(str, lacks)) or None


def _ranks_on_each_gpu(job: Job) -> int | None:
    """None for a user's script, which may need all of a GPU's memory."""
    place = job.placement
    if not (job.repro.header and place.gpus):
        return None
    return place.ranks + 1 if job.repro.needs.shares_gpu else ceil(place.ranks / place.gpus)


def _is_surprise(cell: Cell, job: Job, bench: Workbench) -> bool:
    if earlier := bench.folder.earlier.get((cell.repro, cell.fix)):
        return changes.kind_of(earlier, cell) is not None
    return compare.against_record(cell, job.repro, record.current(job.repro)).is_surprise


def _confirmed(job: Job, launch: Launch, facts: Facts, bench: Workbench) -> Cell:
    """A surprise from the warm launcher is reported only as torchrun sees it."""
    cell = attempt(job, launch, facts, bench)
    if launch.launcher not in WARM or not job.request.confirm or not _is_surprise(cell, job, bench):
        return cell
    second = attempt(job, replace(launch, launcher="torchrun", logs=launch.logs / "torchrun"), facts, bench)
    return compare.overrule(cell, second)


def _on_its_devices(job: Job, ready: Ready, reserved: Sequence[Gpu], bench: Workbench) -> Cell:
    launch = for_job.of_job(job, ready.environment, reserved, bench.folder.logs(job))
    health = Health(bench, job, ready)
    if not job.repro.header:
        # A script that passes has shown the stack to be healthy, and is spared the time of a step.
        cell = _confirmed(job, launch, ready.facts, bench)
        fault = health.fault_if_unseen(reserved) if cell.outcome == "fail" else None
        return cell_of(job, fault, ready.facts) if fault else cell
    if job.repro.needs.health_check:
        if fault := health.fault(reserved):
            return cell_of(job, fault, ready.facts)
        if launch.launcher in WARM and not health.can_fork(reserved, launch.packages):
            launch = replace(launch, launcher="torchrun")
    return _confirmed(job, launch, ready.facts, bench)


def _run(job: Job, bench: Workbench) -> Cell:
    if job.obstacle:
        return _not_run(job, job.obstacle)
    ready = bench.prepare(job.stack, is_for_user=not job.repro.header)
    if lacking := [each for each in job.repro.needs.packages if not ready.facts.meets(each)]:
        return cell_of(job, Verdict("skip", f"this stack has no {', '.join(lacking)}"), ready.facts)
    if job.fix and job.fix.reinstall:
        ready = bench.prepare(job.stack, build.needed(job.stack, job.fix.reinstall))
    ready = _with_dependencies(job, ready, bench)
    job = _suited(job, Health(bench, job, ready))
    if obstacle := job.obstacle or _missing_tool(job, ready):
        return _not_run(job, obstacle, ready.facts)
    with reserve(job.request.gpus, job.placement.gpus, _ranks_on_each_gpu(job)) as reserved:
        return _on_its_devices(job, ready, reserved, bench)


def run_cell(job: Job, bench: Workbench) -> Cell:
    """Whatever goes wrong comes back as this cell's `error`, and costs no other cell its result."""
    finished = bench.folder.finished(job)
    # What was amiss with the box, such as a missing compiler, may have been mended since.
    if finished and finished.is_recordable:
        return finished
    try:
        return _run(job, bench)
    except uv.BuildError as error:
        return lost(job, f"the stack cannot be built: {error}")
    except (UserError, OSError) as error:
        return lost(job, f"the harness failed: {explain(error)}")
    except Exception as error:
        return lost(job, f"the harness crashed: {error!r}\n{traceback.format_exc()}")
