"""From the options of a command to a request that has been checked against the record and the box."""

import os
from collections.abc import Sequence
from pathlib import Path

from ddp_repros import __version__
from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.catalogue import script
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.repro import Repro
from ddp_repros.environments import store, uv
from ddp_repros.environments.environment import steering
from ddp_repros.plan.box import Box
from ddp_repros.plan.choice import Choice
from ddp_repros.plan.request import Options, Request
from ddp_repros.results import record
from ddp_repros.results.cell import read_cells


def _require_recordable(options: Options, repros: Sequence[Repro], option: str) -> None:
    if not options.confirm:
        raise UserError(f"{option} cannot go with --no-confirm: torchrun has to confirm an error or a change")
    if options.arguments:
        raise UserError(f"{option} cannot go with script arguments: a recorded cell is the repro as it stands")
    own = script.catalogue_files()
    for repro in repros:
        if not repro.header:
            raise UserError(f"{repro.path}: only a repro with a header can be recorded; see `ddp-repros new`")
        if not any(repro.path.samefile(path) for path in own):
            raise UserError(
                f"{repro.path}: {option} takes {repro.id} only from its own file in {paths.root() / 'repros'}"
            )


def _require_launchable(repro: Repro, options: Options) -> None:
    if options.launcher == "python" and repro.header:
        raise UserError(f"--launcher python is for a script that starts its own ranks, and {repro.id} is a repro")
    if options.runs_as_plain_python(repro) and (options.ranks or options.nodes):
        advice = "leave out --ranks and --nodes, or give --launcher torchrun"
        raise UserError(f"{repro.id} starts its own ranks, and so decides how many: {advice}")


def checked(repros: Sequence[Repro], stacks: Sequence[Stack], options: Options) -> Request:
    """Without a look at the box."""
    store.chosen_budget()
    if not any(repro.runs_on(stack) for repro in repros for stack in stacks):
        limits = "; ".join(f"{stack.name} runs only {', '.join(stack.repros)}" for stack in stacks)
        raise UserError(f"no cell to run: {limits}")
    if options.ranks and options.nodes and options.nodes > options.ranks:
        raise UserError(f"--nodes {options.nodes} needs at least as many ranks, and --ranks is {options.ranks}")
    for repro in repros:
        _require_launchable(repro, options)
    if options.record:
        record.require_writable()
        _require_recordable(options, repros, "--record")
    if options.out:
        _require_recordable(options, repros, "--out")
        # A file that holds something else is refused now, and not after the first cell.
        if Path(options.out).exists():
            read_cells(Path(options.out))
    scripts = tuple(repro.name for repro in repros)
    conditions = fingerprint(steering(os.environ), uv.settings(), __version__)
    return Request(scripts=scripts, stacks=tuple(stacks), conditions=conditions, **dict(options))


def make(repros: Sequence[Repro], stacks: Sequence[Stack], options: Options) -> Request:
    """For exactly these repros and stacks."""
    return Box(options.device).take(checked(repros, stacks, options))


def of_choice(choice: Choice, options: Options, ask_index: bool = True) -> Request:
    """Suited to this box."""
    box = Box(options.device, ask_index)
    chosen = choice.resolve(box.fits, record.failing_on)
    return box.take(checked(chosen.repros, chosen.stacks, options.replace(all_gpus_on=chosen.newest)))
