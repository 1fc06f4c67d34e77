"""`check`."""

import json as jsons
from collections.abc import Sequence

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import repro
from ddp_repros.environments import uv
from ddp_repros.plan.box import require_gpus
from ddp_repros.plan.request import Options
from ddp_repros.release.check import compare_stacks
from ddp_repros.release.subject import Subject as Subject
from ddp_repros.views import release
from ddp_repros.views.progress import Lines
from ddp_repros.views.terminal import say


def main(subject: Subject, names: Sequence[str], options: Options, workers: int | None, json: bool) -> int:
    if options.device == "cuda":
        require_gpus()
    repros = repro.select(names)
    try:
        base, derived = subject.resolve()
    except uv.BuildError as error:
        raise UserError(f"this stack cannot be resolved: {error}") from None
    say(f"Checking {derived.stack.name} against {base.name}.")
    comparison = compare_stacks(base, derived, repros, options, workers, Lines(say))
    print(jsons.dumps(release.as_data(comparison), indent=1) if json else release.as_markdown(comparison))
    return 1 if comparison.is_bad else 0
