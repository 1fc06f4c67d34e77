"""The healthy DDP step that a stack must take before its cells count, and what else such a step decides."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ddp_repros.base import paths
from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.catalogue.repro import catalogue
from ddp_repros.environments.environment import Environment
from ddp_repros.judge.verdict import Verdict, judge
from ddp_repros.launch import for_job
from ddp_repros.launch.observation import Launch, Observation
from ddp_repros.machine.gpus import Gpu
from ddp_repros.machine.reservation import reserve
from ddp_repros.plan.jobs import Job
from ddp_repros.plan.placement import Placement
from ddp_repros.results.redact import excerpt
from ddp_repros.run.runfolder import Note, RunFolder


def _headline(verdict: Verdict) -> str:
    return excerpt(verdict.evidence).partition("\n")[0]


@dataclass(frozen=True)
class Health:
    """Each step is taken once in a run, for all its workers."""

    folder: RunFolder
    observe: Callable[[Launch], Observation]
    once: Callable[[object, Callable[[], Any]], Any]

    def _step(self, job: Job, environment: Environment, place: Placement, reserved: Sequence[Gpu]) -> Launch:
        """On these devices, with none of the repro's own options."""
        # Within one node, NCCL cannot share a GPU.
        backend = "gloo" if place.shares_gpu and not place.shares_over_nccl else place.backend
        torch = job.stack.pins["torch"]
        nodes = tuple(replace(node, arguments=(backend,)) for node in for_job.bare_nodes(place, reserved, torch))
        name = f"health-{place.ranks}-{backend}-{fingerprint(environment.python, list(map(asdict, nodes)))[:6]}"
        return Launch(
            python=environment.python,
            torch=torch,
            script=paths.INSTACK / "healthy.py",
            nodes=nodes,
            launcher="warm" if job.launcher == "warm" else "torchrun",
            variables=for_job.variables(job, environment),
            timeout=300,
            logs=self.folder.path / job.stack.name / name,
            backend=backend,
        )

    def _take(self, job: Job, step: Launch) -> Verdict:
        """If the step fails as a repro says it would, that repro is the cause."""
        device = job.request.device
        for launcher in dict.fromkeys([step.launcher, "torchrun"]):
            seen = self.observe(replace(step, launcher=launcher))
            if (verdict := judge(seen, None, device)).outcome == "pass":
                return verdict
        known = (repro for repro in catalogue() if not repro.needs.health_check)
        culprit = next((each for each in known if judge(seen, each.header, device).outcome == "fail"), None)
        cause = f"blocked by {culprit.id}: this stack cannot take a DDP step" if culprit else None
        return Verdict("error", f"the stack cannot take a healthy DDP step: {verdict.evidence}", cause)

    def _verdict(self, job: Job, environment: Environment, place: Placement, reserved: Sequence[Gpu]) -> Verdict:
        step = self._step(job, environment, place, reserved)
        return Verdict(**self.once(step.logs, lambda: asdict(self._take(job, step))))

    def before(self, job: Job, environment: Environment, reserved: Sequence[Gpu]) -> Verdict:
        """On the cell's own devices and nodes."""
        return self._verdict(job, environment, job.placement, reserved)

    def can_fork(self, job: Job, environment: Environment, reserved: Sequence[Gpu], packages: tuple[str, ...]) -> bool:
        """Whether a step that works at all also works in ranks forked after these imports."""
        step = self._step(job, environment, job.placement, reserved)
        name = "+".join(["torch", *sorted(packages)])
        step = replace(step, launcher="warm", packages=packages, logs=step.logs.with_name(f"health-forked-{name}"))

        def attempt() -> bool:
            verdict = judge(self.observe(step), None, job.request.device)
            if verdict.outcome != "pass":
                text = f"{job.stack.name}: ranks forked after importing {name} fail, so those cells use torchrun"
                self.folder.note(Note(f"{text}: {_headline(verdict)}"))
            return verdict.outcome == "pass"

        return bool(self.once([step.python, step.logs], attempt))

    def can_share(self, job: Job, environment: Environment) -> bool:
        """Whether NCCL works on this box between two nodes with one GPU for both."""

        def attempt() -> bool:
            with reserve(job.request.gpus, 1, 2) as reserved:
                verdict = self._verdict(job, environment, Placement((1, 1), "nccl", 1), reserved)
            if verdict.outcome != "pass":
                text = f"{job.stack.name}: NCCL ranks cannot share a GPU here, so cells use fewer ranks or gloo"
                self.folder.note(Note(f"{text}: {_headline(verdict)}"))
            return verdict.outcome == "pass"

        return bool(self.once([job.stack.name, "shared GPU"], attempt))

    def try_all_gpus(self, job: Job, environment: Environment) -> None:
        """A fault between two GPUs that no cell pairs would go unseen. It fails the run, and spoils no other cell."""
        box = job.request.gpus

        def attempt() -> None:
            with reserve(box, len(box), 1) as reserved:
                verdict = self._verdict(job, environment, Placement((len(box),), "nccl", len(box)), reserved)
            if verdict.outcome != "pass" and not verdict.cause:
                self.folder.note(Note(f"{job.stack.name} on all {len(box)} GPUs: {_headline(verdict)}", fails=True))

        self.once([job.stack.name, "all GPUs"], attempt)
