"""The ranks of a script that starts them itself, with torch.multiprocessing."""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ddp_repros.instack import loopback, watcher
from ddp_repros.instack.imports import after_import
from ddp_repros.instack.witness import Witness

# What a spawned process evaluates to get a Spawned. It has the script's path, on which this package is not.
_REVIVAL = (
    "__import__('sys').path.insert(0, '') or __import__('runpy').run_path(boot)"
    f" and __import__('{__name__}', fromlist=['Spawned']).Spawned(function, folder)"
)


class Spawned:
    """Stands for the function that each process is to run."""

    def __init__(self, function: Callable[..., object], folder: str) -> None:
        self._function, self._folder = function, folder

    def __reduce__(self) -> tuple[Any, ...]:
        boot = os.path.join(os.path.dirname(__file__), "boot.py")
        return eval, (_REVIVAL, {"boot": boot, "function": self._function, "folder": self._folder})

    def __call__(self, number: int, *arguments: object) -> None:
        loopback.confine_stores()
        watcher.install_for_cell(self._folder)
        # The ranks share one output, in which only whole lines do not run into each other.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True, write_through=False)
        with Witness(self._folder, str(number)):
            self._function(number, *arguments)


def witness_spawned_ranks(folder: str) -> None:
    def wrap(spawn: ModuleType) -> None:
        start = spawn.start_processes

        @functools.wraps(start)
        def start_processes(fn: Callable[..., object], *arguments: Any, **options: Any) -> Any:
            return start(Spawned(fn, folder), *arguments, **options)

        vars(spawn)["start_processes"] = start_processes

    after_import("torch.multiprocessing.spawn", wrap)
