"""`run`."""

from collections.abc import Sequence
from typing import Any

from ddp_repros import repro, request
from ddp_repros.cell import as_json
from ddp_repros.jobs import Request
from ddp_repros.schedule.run import Run
from ddp_repros.views import progress, summary


def prepare(
    names: Sequence[str], stacks: Sequence[str], groups: Sequence[str], python: str | None, **options: Any
) -> Request:
    if options.get("device") == "cuda":
        request.require_gpus()
    repros = repro.select(names)
    return request.make(repros, request.choose_stacks(repros if names else (), stacks, groups, python), **options)


def conclude(done: Run, json: bool) -> int:
    text = summary.of_run(done.folder, done.results, done.objections).rstrip()
    if json:
        progress.say(text)
    print(as_json(done.cells) if json else text)
    return 1 if done.objections else 0
