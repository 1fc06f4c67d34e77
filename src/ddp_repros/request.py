"""From the options of a command to a request."""

from collections.abc import Sequence
from typing import Any

from ddp_repros import fitness, gpus, matrix, record
from ddp_repros.environments import store
from ddp_repros.environments.environment import existing_stack
from ddp_repros.errors import UserError
from ddp_repros.jobs import Request
from ddp_repros.matrix import Stack
from ddp_repros.repro import Repro


def require_gpus() -> tuple[gpus.Gpu, ...]:
    if found := gpus.visible():
        return tuple(found)
    hidden = " that CUDA_VISIBLE_DEVICES allows" if gpus.installed() else ""
    raise UserError(f"no NVIDIA GPU found{hidden}; to run on CPU, use `nox -s cpu_matrix` or `--device cpu`")


def choose_stacks(
    repros: Sequence[Repro], names: Sequence[str] = (), groups: Sequence[str] = (), python: str | None = None
) -> list[Stack]:
    """With none chosen: the newest stack, or for a repro the newest on which it is recorded to fail."""
    if python:
        if names or groups:
            raise UserError("--python names the environment, so it cannot go with --stack or --group")
        return [existing_stack(python)]
    known = matrix.load()
    if names or groups:
        return known.select(names, groups)
    chosen = {known.newest.name} if not repros else set()
    for repro in repros:
        failing = {cell.stack for cell in record.current(repro) if cell.outcome == "fail" and not cell.fix}
        chosen.add(next((name for name in reversed(known.stacks) if name in failing), known.newest.name))
    return known.select(chosen)


def make(repros: Sequence[Repro], stacks: Sequence[Stack], **options: Any) -> Request:
    store.chosen_budget()
    scripts = [str(repro.path.absolute() if repro.header else repro.path) for repro in repros]
    request = Request.parse({"scripts": scripts, "stacks": stacks, **options}, "options")
    if request.record:
        record.require_writable()
        if not request.confirm:
            raise UserError("--record cannot go with --no-confirm: torchrun has to confirm an error or a change")
        if request.arguments:
            raise UserError("--record cannot go with script arguments: a recorded cell is the repro as it stands")
        for repro in repros:
            if not repro.header:
                raise UserError(f"{repro.path}: only a repro with a header can be recorded; see `ddp-repros new`")
    if request.device == "cpu":
        return request
    found = require_gpus()
    unfit = {stack.name: reason for stack in stacks if (reason := fitness.why_unfit(stack, found))}
    return request.but(gpus=found, unfit=unfit)
