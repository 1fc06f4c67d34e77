"""Running a handler around one of torch's functions, so that neither the job nor torch.compile can tell.

A handler gets the rank's watcher and the call's arguments. One that is a generator goes on after the call, with the
result as the value of its `yield`; if the call raises, it is closed.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, Generator

Around = Generator[None, Any, None]


class State:
    # That of the process group which is open, if any.
    watcher: Any = None
    has_given_up = False
    set_eval_frame: Callable[[object], object] | None = None


def _is_compiling() -> bool:
    return False


def give_up(error: BaseException) -> None:
    if State.has_given_up:
        return
    watcher, State.watcher, State.has_given_up = State.watcher, None, True
    with contextlib.suppress(Exception):
        who = f"rank {watcher.trace.rank}" if watcher else f"process {os.getpid()}"
        os.write(2, f"watch: {who} is no longer watched, and goes on: {type(error).__name__}: {error}\n".encode())
        watcher.trace.mark_given_up()


def guarded(action: Callable[..., Any], *arguments: Any) -> Any:
    """Out of torch.compile's sight, and with no way to raise into the job."""
    switch = State.set_eval_frame
    compiler = switch(None) if switch else None
    try:
        return action(*arguments)
    except StopIteration:
        return None
    except Exception as error:
        # A handler of the job's for a signal may raise at any line, as one for a time limit does.
        if _is_from_a_signal_handler(error):
            raise
        return give_up(error)
    finally:
        if switch:
            switch(compiler)


def _is_from_a_signal_handler(error: Exception) -> bool:
    import signal
    import traceback

    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _begin(handler: Callable[..., Around | None], arguments: tuple[Any, ...], options: dict[str, Any]) -> Around | None:
    rest = handler(State.watcher, *arguments, **options)
    if rest:
        next(rest)
    return rest


def around(original: Callable[..., Any], handler: Callable[..., Around | None], is_always: bool = False) -> Any:
    """`is_always` calls the handler with no watcher too."""

    def watched(*arguments: Any, **options: Any) -> Any:
        if _is_compiling() or State.has_given_up or not (State.watcher or is_always):
            return original(*arguments, **options)
        rest = guarded(_begin, handler, arguments, options)
        if rest is None:
            return original(*arguments, **options)
        try:
            result = original(*arguments, **options)
        except BaseException:
            guarded(rest.close)
            raise
        guarded(rest.send, result)
        return result

    return watched


def wrap(owner: Any, name: str, handler: Callable[..., Around | None], is_always: bool = False) -> None:
    original = getattr(owner, name)
    watched = functools.wraps(original)(around(original, handler, is_always))
    watched.is_watched = True  # type: ignore[attr-defined]
    setattr(owner, name, watched)


def _nothing(*_: object) -> None:
    pass


def callback(handler: Callable[..., None]) -> Any:
    """For torch or Python to call."""
    return around(_nothing, handler)


def hide_from(dynamo: Any, torch: Any) -> None:
    """Where dynamo traces through `watched`, it sees the original alone. As a frame of its own, it is skipped."""
    global _is_compiling
    compiler = getattr(torch, "compiler", None)
    _is_compiling = getattr(compiler, "is_dynamo_compiling", None) or dynamo.external_utils.is_compiling
    native = torch._C._dynamo.eval_frame
    skip = getattr(dynamo.eval_frame, "skip_code", None) or native.skip_code
    for function in (callback(_nothing), guarded, _nothing):
        skip(function.__code__)
    State.set_eval_frame = native.set_eval_frame
