"""Where in the user's code a call comes from."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, Tuple

from ddp_repros.instack import origin

Place = Tuple[str, int, str]
MAX_PLACES = 3
_origin = functools.lru_cache(maxsize=4096)(origin.of_file)


def outside_torch(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The frames of the user's code and of other libraries, the innermost first."""
    frame = frame or sys._getframe(1)
    while frame:
        if _origin(frame.f_code.co_filename) in ("user", "library"):
            yield frame
        frame = frame.f_back


def place_of(frame: FrameType) -> Place:
    return frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name


def places(frame: FrameType | None = None) -> tuple[Place, ...]:
    """The user's innermost lines. A job that is itself installed has only libraries' lines to give."""
    frames = list(outside_torch(frame))
    own = [each for each in frames if _origin(each.f_code.co_filename) == "user" and not _is_entry_point(each)]
    return tuple(map(place_of, (own or frames)[:MAX_PLACES]))


def _is_entry_point(frame: FrameType) -> bool:
    """As in `.venv/bin/pytest`."""
    return "/bin/" in frame.f_code.co_filename and not frame.f_code.co_filename.endswith(".py")


def variables(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 the frame keeps the copy that it makes for this, which would keep its tensors alive."""
    copy = frame.f_locals
    values = dict(copy)
    # The three are the frame's, this function's and the argument: the job has not called locals().
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(copy) is dict and sys.getrefcount(copy) == 3:
        copy.clear()
    return values


def _key_of(loop: ast.For) -> str | None:
    if isinstance(loop.target, ast.Tuple) and loop.target.elts and isinstance(loop.target.elts[0], ast.Name):
        is_over_items = isinstance(loop.iter, ast.Call) and getattr(loop.iter.func, "attr", None) == "items"
        return loop.target.elts[0].id if is_over_items else None
    if isinstance(loop.target, ast.Name):
        subscripts = (node.slice for node in ast.walk(loop) if isinstance(node, ast.Subscript))
        names = {getattr(node, "id", None) for subscript in subscripts for node in ast.walk(subscript)}
        return loop.target.id if loop.target.id in names else None
    return None


@functools.lru_cache(maxsize=64)
def _keyed_loops(file: str) -> dict[int, str]:
    """For each line of a short loop over a mapping: the variable that holds the key."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError, RecursionError, Warning):
        return {}
    loops = (node for node in nodes if isinstance(node, ast.For) and (node.end_lineno or 0) - node.lineno < 12)
    keyed = ((loop, _key_of(loop)) for loop in loops if not any(isinstance(each, ast.For) for each in loop.body))
    return {line: key for loop, key in keyed if key for line in range(loop.lineno + 1, (loop.end_lineno or 0) + 1)}


def loop_key(frames: list[FrameType]) -> str:
    """Such as "accuracy", in a loop that reduces each entry of a dictionary of metrics."""
    for frame in frames:
        if name := _keyed_loops(frame.f_code.co_filename).get(frame.f_lineno or 0):
            value = variables(frame).get(name)
            # Anything but a plain name may be data, or differ by design as a shard's name does.
            return value if type(value) is str and re.fullmatch(r"[A-Za-z_/]{1,32}[\d]?", value) else ""
    return ""
