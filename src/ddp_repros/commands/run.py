"""`run`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ddp_repros import repro, request
from ddp_repros.cell import as_json
from ddp_repros.errors import UserError
from ddp_repros.matrix import Stack
from ddp_repros.repro import Repro
from ddp_repros.schedule import run as schedule
from ddp_repros.views import progress, summary


@dataclass(frozen=True)
class Choice:
    """Repros and stacks, as named on a command line."""

    names: Sequence[str]
    stacks: Sequence[str]
    groups: Sequence[str]
    python: str | None
    shard: str | None = None

    def resolve(self) -> tuple[list[Repro], list[Stack]]:
        repros = repro.select(self.names)
        stacks = request.choose_stacks(repros if self.names else (), self.stacks, self.groups, self.python)
        if self.shard:
            from ddp_repros.shard import share

            stacks = share(stacks, self.shard)
        return repros, stacks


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
        import ddp_repros.cluster as clusters

        done = clusters.run(*choice.resolve(), options, workers=workers, fresh=fresh, **cluster)
    elif any(cluster.values()):
        raise UserError("--partition, --account, --gpus and --time go with --slurm")
    else:
        if options["device"] == "cuda":
            request.require_gpus()
        done = schedule.run(request.make(*choice.resolve(), **options), workers=workers, fresh=fresh)
    text = summary.of_run(done.folder, done.results, done.objections).rstrip()
    if json:
        progress.say(text)
    print(as_json(done.cells) if json else text)
    return 1 if done.objections else 0
