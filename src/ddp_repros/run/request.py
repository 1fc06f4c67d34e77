"""From the options of a command to a request."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import script
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.repro import Repro
from ddp_repros.environments import cuda_builds, store
from ddp_repros.machine import gpus
from ddp_repros.plan.choice import Choice
from ddp_repros.plan.jobs import Request
from ddp_repros.results import record
from ddp_repros.results.cell import read_cells


def require_gpus() -> tuple[gpus.Gpu, ...]:
    if found := gpus.visible():
        return tuple(found)
    hidden = " that CUDA_VISIBLE_DEVICES allows" if gpus.installed() else ""
    raise UserError(f"no NVIDIA GPU found{hidden}; to run on CPU, use `nox -s cpu_matrix` or `--device cpu`")


def _require_recordable(request: Request, repros: Sequence[Repro], option: str) -> None:
    if not request.confirm:
        raise UserError(f"{option} cannot go with --no-confirm: torchrun has to confirm an error or a change")
    if request.arguments:
        raise UserError(f"{option} cannot go with script arguments: a recorded cell is the repro as it stands")
    own = script.catalogue_files()
    for repro in repros:
        if not repro.header:
            raise UserError(f"{repro.path}: only a repro with a header can be recorded; see `ddp-repros new`")
        if not any(repro.path.samefile(path) for path in own):
            raise UserError(
                f"{repro.path}: {option} takes {repro.id} only from its own file in {paths.root() / 'repros'}"
            )


def checked(repros: Sequence[Repro], stacks: Sequence[Stack], **options: Any) -> Request:
    """Without a look at the box."""
    store.chosen_budget()
    scripts = [str(repro.path.absolute() if repro.header else repro.path) for repro in repros]
    request = Request.parse({"scripts": scripts, "stacks": stacks, **options}, "options")
    if not any(repro.runs_on(stack) for repro in repros for stack in stacks):
        limits = "; ".join(f"{stack.name} runs only {', '.join(stack.repros)}" for stack in stacks)
        raise UserError(f"no cell to run: {limits}")
    if request.ranks and request.nodes and request.nodes > request.ranks:
        raise UserError(f"--nodes {request.nodes} needs at least as many ranks, and --ranks is {request.ranks}")
    if request.record:
        record.require_writable()
        _require_recordable(request, repros, "--record")
    if request.out:
        _require_recordable(request, repros, "--out")
        # A file that holds something else is refused now, and not after the first cell.
        if Path(request.out).exists():
            read_cells(Path(request.out))
    return request


class Box:
    """The GPUs that a request will run on, and which stacks they can run."""

    def __init__(self, device: str, ask_index: bool = True) -> None:
        self._gpus = require_gpus() if device == "cuda" else ()
        self._ask_index = ask_index
        self._reasons: dict[str, str | None] = {}

    def _why_unfit(self, stack: Stack) -> str | None:
        if self._gpus and stack.name not in self._reasons:
            self._reasons[stack.name] = cuda_builds.why_unfit(stack, self._gpus, self._ask_index)
        return self._reasons.get(stack.name)

    def fits(self, stack: Stack) -> bool:
        return not self._why_unfit(stack)

    def take(self, request: Request) -> Request:
        unfit = {stack.name: reason for stack in request.stacks if (reason := self._why_unfit(stack))}
        return request.replace(gpus=self._gpus, unfit=unfit)


def make(repros: Sequence[Repro], stacks: Sequence[Stack], **options: Any) -> Request:
    """For exactly these repros and stacks."""
    request = checked(repros, stacks, **options)
    return Box(request.device).take(request)


def of_choice(choice: Choice, ask_index: bool = True, **options: Any) -> Request:
    """Suited to this box."""
    box = Box(options.get("device", "cpu"), ask_index)
    chosen = choice.resolve(box.fits)
    return box.take(checked(chosen.repros, chosen.stacks, all_gpus_on=chosen.newest, **options))
