"""One job from start to end: environment, health check, launch, verdict, second opinion."""

import datetime
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

from filelock import FileLock

from ddp_repros.base.errors import explain
from ddp_repros.base.files import write_atomically
from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.base.model import Backend
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import build, toolchain, uv
from ddp_repros.environments.environment import Environment, Facts
from ddp_repros.judge.verdict import Verdict, judge
from ddp_repros.launch import for_job
from ddp_repros.launch.observation import Launch, Observation
from ddp_repros.launch.observe import observe
from ddp_repros.launch.warm import Servers
from ddp_repros.machine.reservation import reserve
from ddp_repros.plan.jobs import Job
from ddp_repros.results import compare, record
from ddp_repros.results.cell import Cell
from ddp_repros.results.redact import excerpt
from ddp_repros.run.health import Health
from ddp_repros.run.runfolder import Note, RunFolder


def cell_of(job: Job, verdict: Verdict, facts: Facts | None = None, **more: Any) -> Cell:
    header, place = job.repro.header, job.placement
    shown = header and job.request.device == "cpu" and verdict.outcome in ("pass", "fail")
    return Cell(
        repro=job.repro.id,
        fix=job.fix_name,
        stack=job.stack.name,
        device=job.request.device,
        outcome=verdict.outcome,
        versions=facts.versions if facts else {},
        ranks=place.ranks,
        nodes=len(place.nodes),
        shared_gpu=place.shares_gpu,
        backend=job.backend,
        replaced_backend=place.backend if place.backend != job.backend else None,
        hardware=job.hardware,
        date=datetime.datetime.now(datetime.UTC).date(),
        digest=job.digest,
        evidence=excerpt(verdict.evidence),
        cause=verdict.cause,
        label=header.cpu_label if header and shown else None,
        as_of=job.stack.date if build.is_dated(job.stack) else None,
        foreign_nccl=facts is not None and facts.loads_foreign_nccl and not job.stack.interpreter,
        seconds=0.0,
        launcher=job.launcher,
    ).replace(**more)


def _ranks_on_each_gpu(job: Job) -> int | None:
    """None for a user's script, which may need all of a GPU's memory."""
    place = job.placement
    if not (job.repro.header and place.gpus):
        return None
    return place.ranks + 1 if job.repro.needs.shares_gpu else ceil(place.ranks / place.gpus)


def _other_backend(job: Job, seen: Observation) -> Backend | None:
    """The one that the script chose, if it is not the cell's."""
    other: Backend = "gloo" if job.backend == "nccl" else "nccl"
    return other if any(rank.backend == other for rank in seen.ranks) else None


@dataclass(frozen=True)
class _Ready:
    environment: Environment
    facts: Facts


class Executor:
    """Runs jobs in one process. It keeps one stack's environments and warm servers at a time."""

    def __init__(self, folder: RunFolder, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._servers = Servers(scratch)
        self._health = Health(folder, self._observe, self._once)
        self._held = ExitStack()
        self._stack: Stack | None = None
        self._ready: dict[tuple[str, ...], _Ready] = {}

    def close(self) -> None:
        self._servers.close()
        self._held.close()
        self._ready.clear()

    def _once(self, key: object, compute: Callable[[], Any]) -> Any:
        """One answer for all the run's workers."""
        memo = self._scratch / f"{fingerprint(key)}.json"
        with FileLock(f"{memo}.lock", poll_interval=0.01):
            if not memo.exists():
                write_atomically(memo, json.dumps(compute()))
            return json.loads(memo.read_text())

    def _note_doubts(self, stack: Stack, facts: Facts) -> None:
        if stack.date and not build.is_dated(stack):
            self._folder.note(Note(f"{stack.name}: {build.UNDATED}"))
        if facts.loads_foreign_nccl and not stack.interpreter:
            text = f"{stack.name} loads NCCL {facts.nccl} in place of its own, so its cells cannot be recorded"
            self._folder.note(Note(f"{text}: see LD_PRELOAD and LD_LIBRARY_PATH", fails=self._folder.request.record))

    def prepare(self, stack: Stack, reinstall: tuple[str, ...] = ()) -> _Ready:
        def attempt() -> Any:
            try:
                with build.borrow(stack, reinstall) as environment:
                    facts = build.facts(environment)
                    self._note_doubts(stack, facts)
                    return facts.model_dump()
            except uv.BuildError as error:
                return str(error)

        if stack != self._stack:
            self.close()
            self._stack = stack
        if reinstall not in self._ready:
            answer = self._once([stack.name, reinstall], attempt)
            if isinstance(answer, str):
                raise uv.BuildError(answer)
            environment = self._held.enter_context(build.borrow(stack, reinstall))
            self._ready[reinstall] = _Ready(environment, Facts.model_validate(answer))
        return self._ready[reinstall]

    def _observe(self, launch: Launch) -> Observation:
        return observe(launch, self._servers, self._scratch)

    def _attempt(self, job: Job, launch: Launch, facts: Facts) -> Cell:
        started, repeats, verdicts = time.monotonic(), job.repro.needs.repeats, []
        for number in range(repeats):
            logs = launch.logs / f"attempt{number + 1}" if repeats > 1 else launch.logs
            seen = self._observe(replace(launch, logs=logs))
            verdicts.append(judge(seen, job.repro.header, job.request.device, facts.meets))
        chosen = _other_backend(job, seen)
        if chosen and job.repro.header:
            advice = "it must compare its GPU count with LOCAL_WORLD_SIZE, or give `backend` in its header"
            verdicts = [Verdict("error", f"the script chose {chosen} in a cell for {job.backend}: {advice}")]
        if job.repro.has_changed:
            verdicts = [Verdict("error", "the script was edited during the run")]
        worst = min(
            verdicts, key=lambda each: (("error", "fail", "skip", "pass").index(each.outcome), bool(each.cause))
        )
        counts = {"failures": sum(each.outcome == "fail" for each in verdicts), "runs": repeats} if repeats > 1 else {}
        seconds = round(time.monotonic() - started, 2)
        cell = cell_of(job, worst, facts, seconds=seconds, launcher=launch.launcher, **counts)
        return cell.replace(backend=chosen) if chosen and not job.repro.header else cell

    def _confirmed(self, job: Job, launch: Launch, facts: Facts) -> Cell:
        """A surprise from the warm launcher is reported only as torchrun sees it."""
        cell = self._attempt(job, launch, facts)
        if launch.launcher != "warm" or not job.request.confirm:
            return cell
        if not compare.against_record(cell, job.repro, record.current(job.repro)).is_surprise:
            return cell
        second = self._attempt(job, replace(launch, launcher="torchrun", logs=launch.logs / "torchrun"), facts)
        return compare.overrule(cell, second)

    def _on_its_devices(self, job: Job, ready: _Ready, logs: Path) -> Cell:
        with reserve(job.request.gpus, job.placement.gpus, _ranks_on_each_gpu(job)) as reserved:
            launch = for_job.of_job(job, ready.environment, reserved, logs)
            if job.repro.needs.health_check:
                verdict = self._health.before(job, ready.environment, reserved)
                if verdict.outcome != "pass":
                    return cell_of(job, verdict, ready.facts)
                is_warm = launch.launcher == "warm"
                if is_warm and not self._health.can_fork(job, ready.environment, reserved, launch.packages):
                    launch = replace(launch, launcher="torchrun")
            return self._confirmed(job, launch, ready.facts)

    def _suited(self, job: Job, ready: _Ready) -> Job:
        """The job as this box turns out to be able to run it."""
        if job.repro.needs.health_check:
            if job.repro.header and job.request.is_large_box:
                self._health.try_all_gpus(job, ready.environment)
            if job.placement.shares_over_nccl and not self._health.can_share(job, ready.environment):
                return replace(job, nccl_can_share=False)
        return job

    def _missing_tool(self, job: Job, ready: _Ready) -> str | None:
        condition = job.repro.needs.compiler.get(job.request.device)
        if not (condition and ready.facts.meets(condition)):
            return None
        lacks = toolchain.lacking(job.request.device, ready.facts, ready.environment.variables())
        return " ".join(map(str, lacks)) or None

    def run(self, job: Job, logs: Path) -> Cell:
        if job.obstacle:
            return cell_of(job, Verdict("skip", job.obstacle), unrun=True)
        try:
            ready = self.prepare(job.stack)
            if lacking := [each for each in job.repro.needs.packages if not ready.facts.meets(each)]:
                return cell_of(job, Verdict("skip", f"this stack has no {', '.join(lacking)}"), ready.facts)
            if job.fix and job.fix.reinstall:
                ready = self.prepare(job.stack, build.needed(job.stack, job.fix.reinstall))
            job = self._suited(job, ready)
            if obstacle := job.obstacle or self._missing_tool(job, ready):
                return cell_of(job, Verdict("skip", obstacle), ready.facts, unrun=True)
            return self._on_its_devices(job, ready, logs)
        except uv.BuildError as error:
            return cell_of(job, Verdict("error", f"the stack cannot be built: {error}"))
        except OSError as error:
            return cell_of(job, Verdict("error", f"the harness failed: {explain(error)}"))
