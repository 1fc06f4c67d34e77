"""A thread in each rank that answers the harness's question: where are your threads, and what do they wait for?"""

from __future__ import annotations

import _thread
import contextlib
import gc
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterable
from datetime import timedelta
from types import FrameType
from typing import Any

from ddp_repros.instack import events, kernel, reach


def places(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[str, int, str]]:
    return [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames]


def _loader_workers() -> list[int]:
    """They poll their queue for ever, so no system call shows that they are idle."""
    kind = getattr(sys.modules.get("torch.utils.data.dataloader"), "_MultiProcessingDataLoaderIter", None)
    iterators = [each for each in gc.get_referrers(kind) if type(each) is kind] if kind else []
    return [worker.pid for iterator in iterators for worker in vars(iterator).get("_workers", ())]


def _own_timeout(top: FrameType) -> float | None:
    """Where torch polls the store in a loop, only the function's argument says for how long."""
    if top.f_globals.get("__name__", "").startswith("torch.distributed.") and "timeout" in top.f_code.co_varnames:
        timeout = top.f_locals.get("timeout")
        return timeout.total_seconds() if isinstance(timeout, timedelta) else None
    return None


def _look(main_thread: int, is_thorough: bool) -> dict[str, Any]:
    code, has_children = kernel.Code(), is_thorough and os.getpid() in kernel.parents().values()
    idle = [*_loader_workers(), *kernel.parked_descendants()] if has_children else []
    ids = [int(each) for each in os.listdir("/proc/self/task") if int(each) != _thread.get_native_id()]
    # From here on the GIL is kept, so the frames and the waits are of one moment.
    innermost = sys._current_frames()
    del innermost[_thread.get_ident()]
    natives = {ident: kernel.thread_id(ident) for ident in innermost}
    waits = {each: kernel.wait_of(each, code) for each in ids}
    threads: list[dict[str, Any]] = []
    for ident, top in sorted(innermost.items(), key=lambda item: (item[0] != main_thread, item[0])):
        frames = list(traceback.walk_stack(top))
        threads.append(
            {
                "ident": ident,
                "frames": places(frames),
                "wait": waits.pop(natives[ident], {}),
                "own_timeout": _own_timeout(top),
                "may_release": is_thorough and ident != main_thread and reach.may_release(frame for frame, _ in frames),
            }
        )
    threads[0]["cpu_seconds"] = time.clock_gettime(time.pthread_getcpuclockid(main_thread))
    alarm = signal.getitimer(signal.ITIMER_REAL)[0] or None
    return {"threads": threads, "native": list(waits.values()), "idle_children": idle, "alarm": alarm}


def _answer(path: str, main_thread: int, is_thorough: bool) -> None:
    # A collection in here deadlocks some releases of Python, and would run the script's finalisers on this thread.
    collecting = gc.isenabled()
    gc.disable()
    try:
        seen = _look(main_thread, is_thorough)
    finally:
        if collecting:
            gc.enable()
    with open(f"{path}.partial", "w") as file:
        json.dump(seen, file)
    os.replace(file.name, path)


def _listen(folder: str, rank: str, questions: int, main_thread: int) -> None:
    """It holds the GIL while it looks; faulthandler does not, and so can crash a running rank."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with contextlib.suppress(OSError):
        while question := os.read(questions, 1):
            path = f"{folder}/{rank}.{events.ANSWERS[question]}"
            # With no answer nothing is proven, and the script's output stays its own.
            with contextlib.suppress(Exception):
                if not os.path.exists(path):
                    _answer(path, main_thread, question == events.THOROUGH)


def start_answering(folder: str, rank: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkfifo(f"{folder}/{rank}.ask")
    questions = os.open(f"{folder}/{rank}.ask", os.O_RDWR)
    # Not through `threading`, where the script would see it.
    _thread.start_new_thread(_listen, (folder, rank, questions, _thread.get_ident()))
