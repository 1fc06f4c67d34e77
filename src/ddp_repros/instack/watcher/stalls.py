"""A thread that notes where the rank is, once it has started no collective for a while."""

from __future__ import annotations

import _thread
import gc
import linecache
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ddp_repros.instack import origin
from ddp_repros.instack.watcher import callers, hooks
from ddp_repros.instack.watcher.calls import Calls
from ddp_repros.instack.watcher.trace import Trace

TICK, FIRST_REPORT, LONGEST_GAP = 0.5, 2, 30
_WAITING_FILES = ("/torch/distributed/", "/torch/nn/parallel/distributed.py", "/torch/autograd/")


def _innermost(frame: FrameType) -> FrameType:
    while frame.f_back and origin.of_file(frame.f_code.co_filename) == "harness":
        frame = frame.f_back
    return frame


def _look(thread: int) -> dict[str, Any] | None:
    # A collection in here deadlocks some releases of Python.
    collecting = gc.isenabled()
    gc.disable()
    try:
        top = sys._current_frames().get(thread)
    finally:
        if collecting:
            gc.enable()
    if top is None:
        return None
    file, line, function = callers.place_of(_innermost(top))
    is_in_torch = any(part in file for part in _WAITING_FILES) or ".wait()" in linecache.getline(file, line)
    return {"places": callers.places(top), "function": function, "is_in_torch": is_in_torch}


def _report(trace: Trace, calls: Calls, seconds: float, busy: float) -> None:
    count = calls.count
    if (seen := _look(calls.thread)) and calls.count == count:
        trace.note(
            "stall",
            seconds=round(seconds, 1),
            busy=round(busy, 2),
            uses_gpu=torch.cuda.is_initialized(),
            time=time.time(),
            **seen,
        )


def _attend(trace: Trace, calls: Calls, is_open: Callable[[], bool]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    count, since, due = -1, 0.0, 0.0
    while True:
        started, used = time.monotonic(), time.process_time()
        time.sleep(TICK)
        if not is_open():
            return
        now = time.monotonic()
        if calls.count != count:
            count, since, due = calls.count, now, FIRST_REPORT
        elif now - since >= due:
            _report(trace, calls, now - since, (time.process_time() - used) / (now - started))
            due += min(max(FIRST_REPORT, due / 4), LONGEST_GAP)
        trace.publish()


def start(trace: Trace, calls: Calls, is_open: Callable[[], bool]) -> None:
    def attend() -> None:
        try:
            _attend(trace, calls, is_open)
        except Exception as error:
            if is_open():
                hooks.give_up(error)

    # Not through `threading`, where the job would see it.
    _thread.start_new_thread(attend, ())
