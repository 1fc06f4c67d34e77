"""The watcher of one rank, from init_process_group to its end."""

from __future__ import annotations

import _thread
import contextlib
import os
import re
import sys
import time
import weakref
from typing import Any

from ddp_repros.instack.watcher import STOP, Settings, callers, stalls
from ddp_repros.instack.watcher.bare import BareForward
from ddp_repros.instack.watcher.calls import WORLD, Calls
from ddp_repros.instack.watcher.data import Data
from ddp_repros.instack.watcher.hooks import Around, State
from ddp_repros.instack.watcher.prints import Arrivals
from ddp_repros.instack.watcher.steps import ByHand, Steps, parameters_of
from ddp_repros.instack.watcher.trace import Trace
from ddp_repros.instack.watcher.wrappers import Wrappers

# A rank that has taken its steps ends by itself after this long, in case no `watch` is left to tell it.
HOLD_SECONDS = 120
# Each with the job's step that it has come to: one that is made anew goes on counting, and two side by side count as
# one. An optimiser may be made before the process group.
optimizers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _parameters() -> list[Any]:
    return [parameter for optimizer in list(optimizers) for parameter in parameters_of(optimizer)]


def _ending() -> str:
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if isinstance(error, SystemExit):
        error = error.__context__ if error.code else None
    if not isinstance(error, BaseException):
        return "end"
    return "timeout" if re.search(r"(?i)timed out|timeout", str(error)) else "exception"


class Watcher:
    def __init__(self, settings: Settings, trace: Trace) -> None:
        self._settings, self.trace = settings, trace
        self._arrivals = Arrivals()
        self.calls = Calls(trace, _parameters)
        self.data = Data(trace, self._arrivals)
        self.wrappers = Wrappers(self.calls, self.data)
        self._bare = BareForward(self.data)
        self._steps = Steps(trace, self._arrivals, self.calls, self.wrappers, self._bare)
        self._by_hand: weakref.WeakKeyDictionary[Any, ByHand] = weakref.WeakKeyDictionary()
        self._is_stepping = False
        self.taken = 0

    def meet(self) -> None:
        self.calls.note(WORLD, "init_process_group", callers.places())
        if self._settings.notes_stalls:
            stalls.start(self.trace, self.calls, lambda: State.watcher is self)

    def on_backward(self) -> Around:
        if self.calls.is_in_backward:
            return
        self._bare.stop()
        self.calls.thread, self.calls.is_training = _thread.get_ident(), True
        yield from self.wrappers.on_backward()
        self.data.after_backward()
        if len(optimizers) == len(self._by_hand):
            self._step_by_hand()

    def _step_by_hand(self) -> None:
        """With no optimiser, each backward pass stands for a step."""
        for ddp, wrapper in list(self.wrappers.all.items()):
            if wrapper in self.wrappers.met or not wrapper.has_been_called:
                if ddp not in self._by_hand:
                    self._by_hand[ddp] = ByHand(ddp)
                for _ in self.on_step(self._by_hand[ddp]):
                    pass

    def on_step(self, optimizer: Any) -> Around:
        # One optimiser may drive another, as ZeRO's does.
        if self._is_stepping or self._steps.is_aside(optimizer):
            return
        self._is_stepping = True
        try:
            rest = self._steps.on_step(optimizer)
            next(rest, None)
            yield
            next(rest, None)
        finally:
            self._is_stepping = False
        self._arrivals.look()
        self._count(optimizer)

    def _count(self, optimizer: Any) -> None:
        optimizers[optimizer] = optimizers.get(optimizer, self.taken) + 1
        if optimizers[optimizer] > self.taken:
            self.taken += 1
            # For a rank that is killed, and so notes no end.
            if self.taken < 128 or self.taken % 16 == 0:
                self.trace.note("steps", steps=self.taken)
        self.data.steps += 1
        self.data.optimizers = len(self._steps.followed)
        if 0 < self._settings.steps <= self.taken:
            self._hold()

    def _hold(self) -> None:
        """To leave at once would fail the others, which may have a step to finish."""
        self._bare.stop()
        deadline = time.monotonic() + HOLD_SECONDS
        # The job's last step is over, so there is time for a GPU's fingerprints to come.
        while not self._arrivals.look() and time.monotonic() < deadline:
            time.sleep(0.02)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.end("held")
        signal = os.path.join(self._settings.folder, self._settings.token + STOP)
        while not os.path.exists(signal) and time.monotonic() < deadline:
            time.sleep(0.05)
        os._exit(0)

    def end(self, how: str = "") -> None:
        self._bare.stop()
        # At exit, after a failure on the GPU, even to ask for an event raises.
        with contextlib.suppress(RuntimeError):
            self._arrivals.look()
        counts = {followed.name: followed.steps for followed in self._steps.followed}
        self.trace.note(
            "end",
            how=how or _ending(),
            steps=self.taken,
            counts=counts,
            places=callers.places(),
            time=time.time(),
        )
        State.watcher = None
        self.trace.close()
