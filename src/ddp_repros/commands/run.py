"""`run`."""

from json import dumps
from typing import Any

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue.repro import select
from ddp_repros.plan.choice import Choice as Choice
from ddp_repros.plan.jobs import plan
from ddp_repros.results.cell import as_json
from ddp_repros.run import request
from ddp_repros.run.agenda import Agenda, recorded_for, still_wanted
from ddp_repros.schedule import run as schedule
from ddp_repros.views import forecast, progress, summary


def dry_run(choice: Choice, options: dict[str, Any], workers: int | None, json: bool) -> int:
    wanted = request.of_choice(choice, ask_index=False, **options)
    jobs = [job for repro in select(wanted.scripts) for job in plan(repro, wanted)]
    recorded = recorded_for(jobs)
    agenda = Agenda(wanted, still_wanted(jobs, recorded), recorded, workers)
    print(dumps(forecast.as_data(agenda), indent=1) if json else forecast.as_text(agenda))
    return 0


def main(
    choice: Choice,
    options: dict[str, Any],
    *,
    slurm: bool,
    cluster: dict[str, Any],
    workers: int | None,
    fresh: bool,
    json: bool,
) -> int:
    if slurm:
        import ddp_repros.run.slurm as clusters

        done = clusters.run(choice.resolve(), options, workers=workers, fresh=fresh, **cluster)
    elif any(cluster.values()):
        raise UserError("--partition, --account, --gpus and --time go with --slurm")
    else:
        done = schedule.run(request.of_choice(choice, **options), workers=workers, fresh=fresh)
    text = summary.of_run(done.folder, done.results, done.objections).rstrip()
    if json:
        progress.say(text)
    print(as_json(done.cells) if json else text)
    return 1 if done.objections else 0
