"""The pytest plugin: `pytest repros -n 2 --stack torch-2.3`. It stays idle unless a repro is among the arguments."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from ddp_repros.base.errors import UserError, explain
from ddp_repros.catalogue import script


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ddp-repros")
    group.addoption("--stack", action="append", default=[], help="a stack of matrix.yaml; may be repeated")
    group.addoption("--group", action="append", default=[], help="a group of matrix.yaml; may be repeated")
    group.addoption("--python", help="an existing environment, in place of a stack")
    group.addoption("--device", choices=["cpu", "cuda"], default="cpu")
    group.addoption("--ranks", type=int)
    group.addoption("--nodes", type=int, help="spread the ranks over this many torchrun agents")
    group.addoption("--launcher", choices=["warm", "torchrun"])
    group.addoption("--record", action="store_true", help="write the cells to results/recorded")


def _repro_files(config: pytest.Config) -> list[Path]:
    found = []
    for argument in config.args:
        path = config.invocation_params.dir / argument.partition("::")[0]
        files = sorted([*path.glob("ddp*.py"), *path.glob("repros/ddp*.py")]) if path.is_dir() else [path]
        found += [
            file
            for file in files
            if file.suffix == ".py"
            and not file.match("test_*")
            and file.is_file()
            and script.TABLE.search(file.read_text(errors="replace"))
        ]
    return found


def _lead(config: pytest.Config, files: list[Path], cleanup: ExitStack) -> None:
    from ddp_repros.base.lifetime import scratch_folder
    from ddp_repros.commands.pytest_items import Cells
    from ddp_repros.commands.pytest_session import Session
    from ddp_repros.plan.choice import Choice
    from ddp_repros.plan.request import Options
    from ddp_repros.run import request, runfolder

    option = config.option
    choice = Choice(list(map(str, files)), option.stack, option.group, option.python, by_repro=len(files) == 1)
    given = {name: getattr(option, name) for name in ("device", "ranks", "nodes", "launcher", "record")}
    wanted = request.of_choice(choice, Options.parse(given, "options"))
    # pytest has --lf and --stepwise for going on after an interruption.
    folder = cleanup.enter_context(runfolder.open_run(wanted, fresh=True))
    scratch = cleanup.enter_context(scratch_folder())
    config.pluginmanager.register(Session(config, folder, scratch))
    config.pluginmanager.register(Cells(folder, scratch))


def _work(config: pytest.Config, folder: Path, scratch: Path) -> None:
    """In a worker of xdist."""
    from ddp_repros.base.lifetime import die_with
    from ddp_repros.commands.pytest_items import Cells
    from ddp_repros.run.runfolder import RunFolder

    die_with(os.getppid())
    (scratch / f"{os.getpid()}.worker").touch()
    config.pluginmanager.register(Cells(RunFolder(folder), scratch))


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        if handed := config.workerinput.get("ddp_repros"):
            _work(config, *(Path(os.fsdecode(path)) for path in handed))
    elif files := _repro_files(config):
        cleanup = ExitStack()
        config.add_cleanup(cleanup.close)
        try:
            _lead(config, files, cleanup)
        except (UserError, OSError) as error:
            raise pytest.UsageError(explain(error)) from None
