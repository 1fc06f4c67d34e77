"""One job from start to end: environment, health check, launch, verdict, second opinion."""

import datetime
import json
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from ddp_repros import compare, gpus, health, record
from ddp_repros.cell import Cell
from ddp_repros.environments import build, uv
from ddp_repros.environments.environment import Environment, Facts, fingerprint
from ddp_repros.errors import explain
from ddp_repros.files import write_atomically
from ddp_repros.jobs import Job
from ddp_repros.judge import Verdict, judge
from ddp_repros.launch.observation import Launch, Observation
from ddp_repros.launch.observe import observe
from ddp_repros.launch.warm import Servers
from ddp_repros.matrix import Stack
from ddp_repros.redact import excerpt

# A user's settings of these would change a repro's verdict. NCCL's own stay: a box may need them.
_TUNING = re.compile(
    r"(TORCH|TORCHDYNAMO|TORCHINDUCTOR|ACCELERATE)_.*|PYTHON(WARNINGS|OPTIMIZE|HASHSEED)"
    r"|NCCL_(ASYNC_ERROR_HANDLING|BLOCKING_WAIT|DESYNC_DEBUG)"
)


def _variables(job: Job, environment: Environment) -> dict[str, str]:
    variables = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    variables |= environment.variables() | {"PYTHONUNBUFFERED": "1"}
    if job.repro.header:
        variables = {key: value for key, value in variables.items() if not _TUNING.fullmatch(key)} | {
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            # Kernels are kept by their source. A cached graph would skip the very code under test.
            "TORCHINDUCTOR_CACHE_DIR": str(environment.caches / "inductor"),
            "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
            "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
            "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_LOCAL_PGO": "0",
        }
    return variables | ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if job.request.gpus else {"CUDA_VISIBLE_DEVICES": ""})


def _launch(job: Job, environment: Environment, reserved: Sequence[gpus.Gpu], logs: Path) -> Launch:
    needs, fix = job.repro.needs, job.fix
    option = ["--fix", job.fix_name] if job.fix_name and fix and not fix.reinstall else []
    flags = needs.launcher_args + (fix.launcher_args if fix else ())
    if job.request.arguments and "--" not in flags:
        # Otherwise torchrun takes an option such as --n for an abbreviation of its own.
        flags += ("--",)
    return Launch(
        python=environment.python,
        torch=job.stack.pins["torch"],
        script=job.repro.path,
        ranks=job.ranks,
        launcher=job.launcher,
        variables=_variables(job, environment) | needs.env | (fix.env if fix else {}),
        timeout=job.request.timeout or needs.timeout,
        logs=logs,
        backend=job.backend,
        gpus=gpus.selectors(reserved, job.stack.pins["torch"]),
        arguments=(*needs.args, *option, *job.request.arguments),
        launcher_arguments=flags,
        packages=(*map(uv.name_of, needs.packages), *["inductor"] * job.repro.compiles),
        full_exit=not job.repro.header or job.repro.header.kind == "crash",
        cwd=None if job.repro.header else Path.cwd(),
    )


def _cell(job: Job, verdict: Verdict, facts: Facts | None = None, **more: Any) -> Cell:
    header = job.repro.header
    shown = header and job.request.device == "cpu" and verdict.outcome in ("pass", "fail")
    return Cell(
        repro=job.repro.id,
        fix=job.fix_name,
        stack=job.stack.name,
        device=job.request.device,
        outcome=verdict.outcome,
        versions=facts.versions if facts else {},
        ranks=job.ranks,
        backend=job.backend,
        hardware=job.hardware,
        date=datetime.datetime.now(datetime.UTC).date(),
        digest=job.digest,
        evidence=excerpt(verdict.evidence),
        cause=verdict.cause,
        label=header.cpu_label if header and shown else None,
        as_of=job.stack.date,
        seconds=0.0,
        launcher=job.launcher,
    ).but(**more)


@dataclass(frozen=True)
class _Ready:
    environment: Environment
    facts: Facts


class Executor:
    """Runs jobs in one process. It keeps one stack's environments and warm servers at a time."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._servers = Servers(scratch)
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

    def prepare(self, stack: Stack, reinstall: tuple[str, ...] = ()) -> _Ready:
        def attempt() -> Any:
            try:
                with build.borrow(stack, reinstall) as environment:
                    return build.facts(environment).model_dump()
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

    def _health(self, job: Job, launch: Launch, environment: Environment) -> Verdict:
        step = health.step_before(launch, _variables(job, environment), self._folder / job.stack.name)
        key = [step.python, step.logs]
        return Verdict(**self._once(key, lambda: asdict(health.check(step, job.request.device, self._observe))))

    def _attempt(self, job: Job, launch: Launch, facts: Facts) -> Cell:
        started, repeats, verdicts = time.monotonic(), job.repro.needs.repeats, []
        for number in range(repeats):
            logs = launch.logs / f"attempt{number + 1}" if repeats > 1 else launch.logs
            seen = self._observe(replace(launch, logs=logs))
            verdicts.append(judge(seen, job.repro.header, job.request.device, facts.meets))
        if job.repro.has_changed:
            verdicts = [Verdict("error", "the script was edited during the run")]
        worst = min(
            verdicts, key=lambda each: (("error", "fail", "skip", "pass").index(each.outcome), bool(each.cause))
        )
        counts = {"failures": sum(each.outcome == "fail" for each in verdicts), "runs": repeats} if repeats > 1 else {}
        seconds = round(time.monotonic() - started, 2)
        return _cell(job, worst, facts, seconds=seconds, launcher=launch.launcher, **counts)

    def _confirmed(self, job: Job, launch: Launch, facts: Facts) -> Cell:
        """A surprise from the warm launcher is reported only as torchrun sees it."""
        cell = self._attempt(job, launch, facts)
        if launch.launcher != "warm" or not job.request.confirm:
            return cell
        expected = compare.counterpart(cell, record.current(job.repro))
        if cell.outcome != "error" and not (expected and compare.differs(cell, expected)):
            return cell
        second = self._attempt(job, replace(launch, launcher="torchrun", logs=launch.logs / "torchrun"), facts)
        return compare.overrule(cell, second)

    def run(self, job: Job, logs: Path) -> Cell:
        if job.obstacle:
            return _cell(job, Verdict("skip", job.obstacle), unrun=True)
        try:
            ready = self.prepare(job.stack)
            if lacking := [each for each in job.repro.needs.packages if not ready.facts.meets(each)]:
                return _cell(job, Verdict("skip", f"this stack has no {', '.join(lacking)}"), ready.facts)
            if job.fix and job.fix.reinstall:
                ready = self.prepare(job.stack, build.needed(job.stack, job.fix.reinstall))
            with gpus.reserve(job.request.gpus, job.gpu_count) as reserved:
                launch = _launch(job, ready.environment, reserved, logs)
                if job.repro.needs.health_check:
                    verdict = self._health(job, launch, ready.environment)
                    if verdict.outcome != "pass":
                        return _cell(job, verdict, ready.facts)
                return self._confirmed(job, launch, ready.facts)
        except uv.BuildError as error:
            return _cell(job, Verdict("error", f"the stack cannot be built: {error}"))
        except OSError as error:
            return _cell(job, Verdict("error", f"the harness failed: {explain(error)}"))
