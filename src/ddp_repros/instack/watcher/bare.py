"""The forward of a model that is called with no wrapper round it.

A hook on the module would be saved with it, and would make torch.compile start again. So for a few steps, Python's
profiling callback looks for the call, and is taken away as soon as it has found it.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch

from ddp_repros.instack.watcher import callers, hooks
from ddp_repros.instack.watcher.data import Data

SEARCHES = 6


def _has_compiled() -> bool:
    return bool(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get("frames"))


class BareForward:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._left = SEARCHES
        self._is_searching = False
        self.places: tuple[callers.Place, ...] = ()

    def search(self) -> None:
        if self._left and sys.getprofile() is None and not _has_compiled():
            self._left -= 1
            self._is_searching = True
            sys.setprofile(self._on_event)

    def stop(self) -> None:
        if self._is_searching and sys.getprofile() == self._on_event:
            sys.setprofile(None)
        self._is_searching = False

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if hooks.State.watcher is None:
            self.stop()
        elif event == "call" and frame.f_code.co_name == "forward":
            hooks.guarded(self._on_forward, frame)

    def _on_forward(self, frame: FrameType) -> None:
        arguments = dict(frame.f_locals)
        module = arguments.pop("self", None)
        if not (isinstance(module, torch.nn.Module) and torch.is_grad_enabled()):
            return
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            self.stop()
        elif any(parameter.requires_grad for parameter in module.parameters()):
            self.stop()
            self.places = callers.places(frame.f_back)
            if rows := self._data.of_inputs(arguments):
                self._data.trained_on([rows])
