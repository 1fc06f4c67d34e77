"""The passive hooks of `watch`. Each rank writes a trace, and the harness's `watch` package judges them.

Every Python of a watched command imports this file, so all else waits until torch is imported.
"""

from __future__ import annotations

import os
from types import ModuleType

from ddp_repros.instack.imports import after_import

# Where the traces go; which `watch` asked for them; after how many optimiser steps a rank is to stop.
FOLDER, TOKEN, STEPS = "DDP_REPROS_WATCH_FOLDER", "DDP_REPROS_WATCH_TOKEN", "DDP_REPROS_WATCH_STEPS"
TRACE, GIVEN_UP, STOP = ".trace", ".given-up", ".stop"
TRACE_VERSION = 1
# Through a whole pass of a loader, the indices below this are kept.
LOW_INDICES = 2048


class Settings:
    def __init__(self, folder: str, token: str = "", steps: int = 0, notes_stalls: bool = False) -> None:
        self.folder, self.token, self.steps, self.notes_stalls = folder, token, steps, notes_stalls


# A process that is forked from a watched one has the hooks already.
_installed: list[Settings] = []


def install(settings: Settings) -> None:
    if _installed:
        return
    _installed.append(settings)

    def attach_after(name: str) -> None:
        def attach(module: ModuleType) -> None:
            from ddp_repros.instack.watcher import attachment

            attachment.attach(name, module, settings)

        after_import(name, attach)

    # The first two come early, before the rest of torch takes its own references to their functions.
    for name in ("torch.autograd", "torch.distributed.distributed_c10d", "torch", "torch._dynamo"):
        attach_after(name)


def install_for_cell(folder: str) -> None:
    """Stalls are left out: a cell's hang has a proof of its own, which a thread that wakes would hold up."""
    from ddp_repros.instack import events

    if traces := events.script_of(folder)["traces"]:
        install(Settings(traces))


def install_as_asked() -> None:
    if folder := os.environ.get(FOLDER):
        install(Settings(folder, os.environ.get(TOKEN, ""), int(os.environ.get(STEPS) or 0), notes_stalls=True))
