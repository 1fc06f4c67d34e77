"""Run a script in this process as `python SCRIPT ARGUMENTS` would."""

from __future__ import annotations

import os
import runpy
import sys
import types
from importlib.machinery import PathFinder

from ddp_repros.instack import events, loopback, spawned, watcher
from ddp_repros.instack.witness import Witness

# Python would clear this module's names once nothing refers to it.
_launcher_main = sys.modules["__main__"]


def _make_way(folder: str) -> None:
    """Forget each module of the harness's that one beside the script would have hidden."""
    sys.modules.pop("boot", None)
    loaded = {name.partition(".")[0] for name in sys.modules} - {"__main__"}
    hidden = {name for name in loaded if getattr(PathFinder.find_spec(name, [folder]), "loader", None)}
    for name, module in list(sys.modules.items()):
        # One that is built in or frozen comes before any folder.
        if name.partition(".")[0] in hidden and getattr(getattr(module, "__spec__", None), "has_location", False):
            del sys.modules[name]


def run(folder: str, rank: str, arguments: list[str]) -> None:
    script = events.script_of(folder)
    path, module = script["path"], script["module"]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    sys.argv = [script["name"] if os.path.exists(script["name"]) else path, *arguments]
    sys.path.insert(0, module["folder"] if module else os.path.dirname(os.path.realpath(path)))
    loopback.confine_stores()
    watcher.install_for_cell(folder)
    _make_way(sys.path[0])
    if rank == events.PARENT:
        spawned.witness_spawned_ranks(folder)
    try:
        with Witness(folder, rank):
            if module:
                runpy.run_module(module["name"], run_name="__main__", alter_sys=True)
            else:
                with open(path, "rb") as source:
                    code = compile(source.read(), path, "exec", dont_inherit=True)
                exec(code, vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        # As Python leaves it for the exit handlers.
        sys.last_value = error
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
