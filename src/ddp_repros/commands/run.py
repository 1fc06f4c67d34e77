"""`run`."""

from collections.abc import Sequence
from dataclasses import replace
from json import dumps

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue.repro import select
from ddp_repros.commands.filters import Filters
from ddp_repros.plan.choice import Choice
from ddp_repros.plan.request import Options
from ddp_repros.results.cell import as_json
from ddp_repros.run import local, request
from ddp_repros.run.agenda import draw_up
from ddp_repros.run.ledger import Run
from ddp_repros.run.slurm import submission
from ddp_repros.run.slurm.submission import Cluster
from ddp_repros.views import forecast, summary
from ddp_repros.views.progress import Lines
from ddp_repros.views.terminal import say


def narrowed(choice: Choice, names: Sequence[str], filters: Filters) -> Choice:
    """`names` are those that were typed. With no stack chosen, --fails-on's is meant, or else the newest."""
    matching = {entry.id for entry in filters.entries()}
    kept = [repro.name for repro in select(names) if repro.id in matching]
    if not kept:
        raise UserError("no repro matches; `ddp-repros list` takes the same filters")
    if filters.fails_on and not (choice.stacks or choice.groups or choice.python):
        choice = replace(choice, stacks=[filters.fails_on])
    return replace(choice, names=kept, by_repro=False)


def dry_run(choice: Choice, options: Options, workers: int | None, json: bool) -> int:
    wanted = request.of_choice(choice, options, ask_index=False)
    agenda = draw_up(select(wanted.scripts), wanted, workers)
    print(dumps(forecast.as_data(agenda), indent=1) if json else forecast.as_text(agenda))
    return 0


def _report(done: Run, json: bool) -> int:
    text = summary.of_run(done).rstrip()
    if json:
        say(text)
    print(as_json(done.cells) if json else text)
    return 1 if done.objections else 0


def here(choice: Choice, options: Options, workers: int | None, fresh: bool, json: bool) -> int:
    return _report(local.run(request.of_choice(choice, options), Lines(say), workers=workers, fresh=fresh), json)


def on_slurm(choice: Choice, options: Options, cluster: Cluster, workers: int | None, fresh: bool, json: bool) -> int:
    return _report(submission.run(choice, options, cluster, Lines, say, workers=workers, fresh=fresh), json)
