"""The healthy DDP step that a stack must take before its cells count."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ddp_repros import paths
from ddp_repros.judge import Verdict, judge
from ddp_repros.launch.observation import Launch, Observation
from ddp_repros.model import Device
from ddp_repros.repro import catalogue


def step_before(launch: Launch, variables: dict[str, str], logs: Path) -> Launch:
    """On the cell's devices, with none of the repro's own options. NCCL cannot share a GPU."""
    backend = launch.backend if len(launch.gpus) == launch.ranks else "gloo"
    return replace(
        launch,
        script=paths.INSTACK / "healthy.py",
        launcher="warm" if launch.launcher == "warm" else "torchrun",
        variables=variables,
        timeout=300,
        logs=logs / "-".join(["health", str(launch.ranks), backend, *(gpu[-8:] for gpu in launch.gpus)]),
        backend=backend,
        arguments=(backend,),
        launcher_arguments=(),
        packages=(),
    )


def check(step: Launch, device: Device, observe: Callable[[Launch], Observation]) -> Verdict:
    """If the step fails as a repro says it would, that repro is the cause."""
    for launcher in dict.fromkeys([step.launcher, "torchrun"]):
        seen = observe(replace(step, launcher=launcher))
        if (verdict := judge(seen, None, device)).outcome == "pass":
            return verdict
    known = (repro for repro in catalogue() if not repro.needs.health_check)
    culprit = next((each for each in known if judge(seen, each.header, device).outcome == "fail"), None)
    cause = f"blocked by {culprit.id}: this stack cannot take a DDP step" if culprit else None
    return Verdict("error", f"the stack cannot take a healthy DDP step: {verdict.evidence}", cause)
