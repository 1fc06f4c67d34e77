"""The DDP wrappers of a rank, and which way each backward pass went through them."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ddp_repros.instack.watcher import callers, hooks, prints
from ddp_repros.instack.watcher.calls import Calls
from ddp_repros.instack.watcher.data import Data
from ddp_repros.instack.watcher.hooks import Around

REDUCED, UNREDUCED, PAST = "reduced", "unreduced", "past"


class Wrapper:
    """It keeps parameters by their IDs: a reference would keep one alive, and a weak one breaks swap_tensors."""

    def __init__(self, ddp: Any, group: str | None) -> None:
        self.group = group
        named = dict(ddp.module.named_parameters())
        self.ignored = {id(named[name]) for name in getattr(ddp, "parameters_to_ignore", ()) if name in named}
        self.reduced = {id(each) for each in named.values() if each.requires_grad} - self.ignored
        self.has_comm_hook = False
        # A forward outside no_sync arms the reducer, until a backward pass sets it off.
        self.is_armed = False
        # How its last backward pass went, and from where.
        self.way = PAST
        self.places: tuple[callers.Place, ...] = ()
        self.has_been_called = False
        self._first = next((name for name, each in named.items() if id(each) in self.reduced), "").split(".")

    def gradient_marks(self, ddp: Any) -> tuple[int, int] | None:
        """They change when a backward pass reaches the first of its parameters."""
        found = ddp.module
        for name in self._first:
            found = getattr(found, "_modules", {}).get(name, getattr(found, "_parameters", {}).get(name))
        gradient = found.grad if isinstance(found, torch.Tensor) and found.is_leaf else None
        return None if gradient is None else (id(gradient), gradient._version)


class Wrappers:
    def __init__(self, calls: Calls, data: Data) -> None:
        self._calls, self._data = calls, data
        self.all: weakref.WeakKeyDictionary[Any, Wrapper] = weakref.WeakKeyDictionary()
        # With those whose DDP object is gone, for as long as an optimiser is followed that trained through them.
        self._known: weakref.WeakSet[Wrapper] = weakref.WeakSet()
        self.reductions = 0
        self._places: tuple[callers.Place, ...] = ()
        # Those that the latest backward pass went through.
        self.met: set[Wrapper] = set()

    def add(self, ddp: Any) -> None:
        self.all[ddp] = Wrapper(ddp, self._calls.name_of(ddp.process_group))
        self._known.add(self.all[ddp])

    def with_dropped(self, earlier: list[Wrapper]) -> list[Wrapper]:
        """The live ones, and those of `earlier` that the job has let go of and not replaced."""
        live = list(self.all.values())
        return live + [
            each for each in earlier if each not in live and all(each.reduced.isdisjoint(w.reduced) for w in live)
        ]

    def on_comm_hook(self, ddp: Any) -> None:
        if ddp in self.all:
            self.all[ddp].has_comm_hook = True

    def on_forward(self, ddp: Any, inputs: object) -> Around:
        wrapper = self.all.get(ddp)
        if not (wrapper and torch.is_grad_enabled()):
            self._data.on_evaluation()
            return
        wrapper.has_been_called = True
        wrapper.is_armed |= ddp.require_backward_grad_sync
        rows = self._data.of_inputs(inputs)
        pending, owner = [rows] if rows else [], weakref.ref(ddp)
        output = yield

        def on_gradient(*_: object) -> None:
            # torch.autograd.grad comes this way too, and reduces nothing.
            if self._calls.is_in_backward:
                self._data.trained_on(pending)
                pending.clear()
                self._meet(wrapper, owner())

        hook = hooks.callback(on_gradient)
        for _, tensor in zip(range(16), prints.leaves(output)):
            if type(tensor) is torch.Tensor and tensor.grad_fn:
                tensor.grad_fn.register_prehook(hook)

    def _meet(self, wrapper: Wrapper, ddp: Any) -> None:
        if wrapper in self.met or ddp is None:
            return
        self.met.add(wrapper)
        wrapper.way, wrapper.places = REDUCED if wrapper.is_armed else UNREDUCED, self._places
        if wrapper.is_armed:
            wrapper.is_armed = False
            self.reductions += 1
            self._calls.note(ddp.process_group, "ddp_reduction", self._places)

    def on_backward(self) -> Around:
        armed = [(ddp, wrapper, wrapper.gradient_marks(ddp)) for ddp, wrapper in self.all.items() if wrapper.is_armed]
        self._calls.is_in_backward, self._places, self.met = True, callers.places(), set()
        try:
            yield
        finally:
            self._calls.is_in_backward = False
        # A loss that is made of the parameters alone, as for a batch that is to be skipped, is reduced too.
        for ddp, wrapper, marks in armed:
            if wrapper not in self.met and wrapper.gradient_marks(ddp) != marks:
                self._meet(wrapper, ddp)
        if not self.met or len(self._known) > len(self.all):
            for wrapper in set(self._known).difference(self.all.values() if self.met else ()):
                wrapper.way, wrapper.places = PAST, self._places
