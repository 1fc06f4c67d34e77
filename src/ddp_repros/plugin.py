"""The pytest plugin: `pytest repros -n 2 --stack torch-2.3`. It stays idle unless a repro is among the arguments."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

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


def _oversee(config: pytest.Config, files: list[Path], cleanup: ExitStack) -> Any:
    from ddp_repros.plan.choice import Choice
    from ddp_repros.run import request, runfolder
    from ddp_repros.schedule.overseer import Overseer

    option = config.option
    choice = Choice(list(map(str, files)), option.stack, option.group, option.python, by_repro=len(files) == 1)
    options = {name: getattr(option, name) for name in ("device", "ranks", "nodes", "launcher", "record")}
    wanted = request.of_choice(choice, **options)
    # pytest has --lf and --stepwise for going on after an interruption.
    folder = cleanup.enter_context(runfolder.open_run(wanted, fresh=True))
    option.xmlpath = option.xmlpath or str(folder.path / "junit.xml")
    scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ddp-", ignore_cleanup_errors=True))
    return Overseer(folder, Path(scratch))


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    handed: Any = getattr(config, "workerinput", {}).get("ddp_repros")
    overseer = config.pluginmanager.get_plugin("ddp-repros-overseer")
    if not (handed or overseer or hasattr(config, "workerinput")) and (files := _repro_files(config)):
        cleanup = ExitStack()
        config.add_cleanup(cleanup.close)
        try:
            overseer = _oversee(config, files, cleanup)
        except (UserError, OSError) as error:
            raise pytest.UsageError(explain(error)) from None
        config.pluginmanager.register(overseer)
    if not (handed or overseer):
        return
    from ddp_repros.base.lifetime import die_with
    from ddp_repros.run.runfolder import RunFolder
    from ddp_repros.schedule.items import Cells

    if overseer:
        cells = Cells(overseer.folder, overseer.scratch, list(overseer.jobs))
    else:
        die_with(os.getppid())
        cells = Cells(RunFolder(Path(handed["folder"])), Path(handed["scratch"]), handed["jobs"])
    config.pluginmanager.register(cells)
