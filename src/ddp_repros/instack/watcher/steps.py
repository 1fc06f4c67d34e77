"""Optimiser steps, and at some of them the fingerprints by which the ranks' models are compared."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ddp_repros.instack.watcher import callers, prints
from ddp_repros.instack.watcher.bare import BareForward
from ddp_repros.instack.watcher.calls import Calls
from ddp_repros.instack.watcher.hooks import Around
from ddp_repros.instack.watcher.prints import Arrivals, Prints
from ddp_repros.instack.watcher.trace import Trace
from ddp_repros.instack.watcher.wrappers import PAST, REDUCED, Wrapper, Wrappers

EVERY_STEP_UNTIL = 32
MAX_OPTIMIZERS, MAX_CHANGES = 32, 16
_NO_PRINTS = Prints(())


def is_due(step: int, tensors: int) -> bool:
    """The same on every rank. The gaps grow with the model, to hold the cost, and with the run, to hold the disk."""
    gap = max(1, step // 32, tensors // 4)
    return step <= EVERY_STEP_UNTIL or step % (1 << gap.bit_length() - 1) == 0


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in getattr(optimizer, "param_groups", ()) for parameter in group["params"]]


def _shapes(parameters: Sequence[Any]) -> str:
    return prints.digest(repr([tuple(each.shape) for each in parameters]).encode())


def _modules_in_sight() -> Iterator[Any]:
    """Those in the variables of the calling code, and in their attributes."""
    for frame in callers.outside_torch():
        for value in (*callers.variables(frame).values(), *frame.f_globals.values()):
            has_attributes = type(value).__dictoffset__ and not issubclass(type(value), (type, type(torch)))
            attributes = object.__getattribute__(value, "__dict__") if has_attributes else {}
            yield from (each for each in (value, *attributes.values()) if issubclass(type(each), torch.nn.Module))


class ByHand:
    """Stands for the optimiser of a job that changes its weights itself."""

    def __init__(self, ddp: Any) -> None:
        self.param_groups = [{"params": list(ddp.parameters())}]
        self.state: dict[Any, Any] = {}


class Followed:
    """One optimiser. Its name is the same on every rank that has its like."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.steps = 0
        self.layout: object = None
        self.wrappers: list[Wrapper] = []
        # Of its rates at every step so far, and its other settings at every sample.
        self.history = 0
        # The first step since the last sample that no reduction came before.
        self.lapse: dict[str, Any] | None = None
        self.manners: set[object] = set()


class Steps:
    def __init__(self, trace: Trace, arrivals: Arrivals, calls: Calls, wrappers: Wrappers, bare: BareForward) -> None:
        self._trace, self._arrivals, self._calls, self._wrappers, self._bare = trace, arrivals, calls, wrappers, bare
        self._followed: weakref.WeakKeyDictionary[Any, Followed | None] = weakref.WeakKeyDictionary()
        self._alike: Counter[str] = Counter()
        self._reasons: set[str] = set()
        self._loose_shapes: set[str] = set()
        self.followed: list[Followed] = []

    def _pass_over(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.add(reason)
            self._trace.note("passed-over", reason=reason)

    def is_aside(self, optimizer: Any) -> bool:
        """Whether it tunes no model, beside a model that DDP trains. An attack on each batch's inputs does that."""
        if optimizer in self._followed or not self._wrappers.all:
            return False
        parameters = parameters_of(optimizer)
        if _shapes(parameters) in self._loose_shapes:
            return True
        if self._names(parameters).keys() & set(map(id, parameters)):
            return False
        self._loose_shapes.add(_shapes(parameters))
        self._pass_over("an optimiser holds tensors that belong to no module, and may be each rank's own")
        return True

    def _follow(self, optimizer: Any, parameters: Sequence[Any]) -> Followed | None:
        if not any(type(each) is torch.nn.Parameter and prints.is_readable(each) for each in parameters):
            self._pass_over("an optimiser holds sharded or other special tensors, as under FSDP")
            return None
        if len(self.followed) == MAX_OPTIMIZERS:
            self._pass_over(f"only a rank's first {MAX_OPTIMIZERS} optimisers are followed")
            return None
        shapes = _shapes(parameters)
        self._alike[shapes] += 1
        self.followed.append(Followed(f"{type(optimizer).__name__}-{shapes}-{self._alike[shapes]}"))
        return self.followed[-1]

    def _names(self, parameters: Sequence[Any]) -> dict[int, str]:
        """By their IDs, and with other parameters' among them."""
        names = {id(each): name for ddp in self._wrappers.all for name, each in ddp.module.named_parameters()}
        if any(id(each) not in names for each in parameters):
            modules = {id(module): list(module.named_parameters()) for module in _modules_in_sight()}
            for named in sorted(modules.values(), key=len, reverse=True):
                names = {**{id(each): name for name, each in named}, **names}
        return names

    def _note_layout(self, followed: Followed, parameters: Sequence[Any]) -> None:
        wrappers = self._wrappers.with_dropped(followed.wrappers)
        identities = [id(each) for each in parameters]
        if followed.layout == (identities, wrappers):
            return
        followed.layout = identities, wrappers
        owners = [next((each for each in wrappers if identity in each.reduced), None) for identity in identities]
        followed.wrappers = [wrapper for wrapper in wrappers if wrapper in owners]
        names = self._names(parameters)
        self._trace.note(
            "layout",
            optimizer=followed.name,
            first_step=followed.steps + 1,
            names=[names.get(each, f"parameter {index}") for index, each in enumerate(identities)],
            shapes=[list(each.shape) for each in parameters],
            groups=[owner and owner.group for owner in owners],
            ignored=[index for index, each in enumerate(identities) if any(each in w.ignored for w in wrappers)],
            wrapper_groups=sorted({wrapper.group or "" for wrapper in wrappers}),
            has_comm_hook=any(wrapper.has_comm_hook for wrapper in followed.wrappers),
        )

    def _lapse(self, followed: Followed) -> dict[str, Any] | None:
        lapsed = next((wrapper for wrapper in followed.wrappers if wrapper.way != REDUCED), None)
        if not followed.wrappers or (lapsed and lapsed.way == PAST):
            self._bare.search()
        if not lapsed:
            return None
        forward = self._bare.places if lapsed.way == PAST else ()
        return {"way": lapsed.way, "step": followed.steps, "places": lapsed.places, "forward": forward}

    def on_step(self, optimizer: Any) -> Around:
        parameters = parameters_of(optimizer)
        if optimizer not in self._followed:
            self._followed[optimizer] = self._follow(optimizer, parameters)
        followed = self._followed[optimizer]
        if not followed or prints.is_capturing():
            return
        is_sampled = is_due(followed.steps + 1, len(parameters))
        if is_sampled:
            self._note_layout(followed, parameters)
        groups = optimizer.param_groups if is_sampled else ({"lr": each.get("lr")} for each in optimizer.param_groups)
        settings = list(map(prints.of_settings, groups))
        before = Prints(parameters) if is_sampled else _NO_PRINTS
        state = Prints(_some_state(optimizer, parameters)) if is_sampled else _NO_PRINTS
        # With a closure, the forward and the backward pass lie in here.
        yield
        followed.steps += 1
        followed.history = hash((followed.history, *(value for group in settings for value in group.values())))
        lapse = self._lapse(followed)
        followed.lapse = followed.lapse or lapse
        gradients = [each.grad if each.is_leaf else None for each in parameters]
        manner = lapse and lapse["way"], sum(gradient is not None for gradient in gradients)
        # The step at which something changes, as when a layer is unfrozen, is where a drift would begin.
        is_changed = manner not in followed.manners and len(followed.manners) < MAX_CHANGES
        if is_sampled:
            self._note_count(followed)
        if is_changed:
            followed.manners.add(manner)
            self._note_layout(followed, parameters)
        if is_sampled or is_changed:
            taken = {"before": before, "state": state, "after": Prints(parameters), "gradients": Prints(gradients)}
            self._sample(followed, settings, taken)

    def _note_count(self, followed: Followed) -> None:
        self._trace.note("count", optimizer=followed.name, step=followed.steps, reductions=self._wrappers.reductions)

    def _sample(self, followed: Followed, settings: list[dict[str, Any]], taken: dict[str, Prints]) -> None:
        facts = {
            "optimizer": followed.name,
            "step": followed.steps,
            "reductions": self._wrappers.reductions,
            "settings": settings[:8],
            "history": followed.history,
            "lapse": followed.lapse,
            "places": callers.places(),
            "unseen_calls": 0 if self._wrappers.all else self._calls.unseen(),
        }
        followed.lapse = None

        def note() -> None:
            texts = {name: each.text() for name, each in taken.items()}
            self._trace.note("sample", tilt=taken["after"].tilt(), **facts, **texts)

        self._arrivals.then([copy for each in taken.values() for copy in each.copies], note)


def _some_state(optimizer: Any, parameters: Sequence[Any]) -> list[Any]:
    """That of the first and the last parameter that have any."""
    states = [optimizer.state[each] for each in parameters if each in optimizer.state]
    chosen = [state for state in (*states[:1], *states[-1:]) if isinstance(state, dict)]
    return [state[name] for state in chosen for name in sorted(state, key=str)]
