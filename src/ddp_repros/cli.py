"""The command line: options only. Each command's body is imported when it is called."""

import os
import sys
from typing import Annotated, Literal

import typer
from typer import Argument, Exit, Option

from ddp_repros.errors import UserError, explain

app = typer.Typer(
    help="A reproduction test matrix for PyTorch DDP.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Names = Annotated[list[str] | None, Argument(metavar="[ID|FILE]...", help="By default, every repro.")]
Stacks = Annotated[list[str] | None, Option("--stack", metavar="NAME", help="A stack of matrix.yaml; may be repeated.")]
Groups = Annotated[list[str] | None, Option("--group", metavar="NAME", help="A group of stacks; may be repeated.")]
Python = Annotated[str | None, Option(metavar="PATH", help="An existing environment; nothing is installed into it.")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="cpu is gloo, and cuda is NCCL.")]
Ranks = Annotated[int | None, Option(min=1, max=1024, help="The rank count, for the repros that allow it.")]
Workers = Annotated[int | None, Option("--workers", "-n", min=1, help="Cells at a time.")]
Record = Annotated[bool, Option("--record", help="Write the cells to results/recorded.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="The limit for each cell.")]


@app.callback()
def _root() -> None:
    pass


@app.command()
def run(
    context: typer.Context,
    names: Names = None,
    stack: Stacks = None,
    group: Groups = None,
    python: Python = None,
    device: Device = "cpu",
    ranks: Ranks = None,
    launcher: Annotated[Literal["warm", "torchrun"] | None, Option(help="By default warm for repros on CPU.")] = None,
    workers: Workers = None,
    timeout: Timeout = None,
    record: Record = False,
    missing: Annotated[bool, Option("--missing", help="Only the cells with no current record.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Do not resume an interrupted run.")] = False,
    confirm: Annotated[bool, Option(help="Run a surprise from the warm launcher again under torchrun.")] = True,
    json: Json = False,
    default_group: Annotated[list[str] | None, Option(hidden=True)] = None,
    default_repro: Annotated[list[str] | None, Option(hidden=True)] = None,
) -> None:
    """Run repros, or a script of your own, with every fix. What follows -- goes to the script."""
    from ddp_repros.commands.run import conclude, prepare
    from ddp_repros.schedule import run as schedule

    request = prepare(
        names or default_repro or (),
        stack or (),
        (group if stack or group or python else default_group) or (),
        python,
        device=device,
        ranks=ranks,
        launcher=launcher,
        timeout=timeout,
        record=record,
        confirm=confirm,
        only_missing=missing,
        arguments=context.obj,
    )
    raise Exit(conclude(schedule.run(request, workers=workers, fresh=fresh), json))


def main() -> None:
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    if parent := os.environ.pop("DDP_REPROS_PARENT", None):
        from ddp_repros.lifetime import die_with

        die_with(int(parent))
    try:
        app(arguments[:split], prog_name="ddp-repros", obj=tuple(arguments[split + 1 :]))
    except (UserError, OSError) as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        sys.exit(2)
