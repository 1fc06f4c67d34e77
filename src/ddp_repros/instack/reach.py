"""Whether what a thread has still to run could speak to another rank, or end its process.

It follows the names in the thread's code through the live objects, and runs none of them. It errs towards yes.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

MAX_OBJECTS = 50_000
_SPEAKING = ("torch.distributed", "torch._C._distributed", "torch.nn.parallel", "torch.futures")
_ONLY_ASKING = {"get_rank", "get_world_size", "is_initialized", "is_available", "get_backend"}
_ENDING = {"_exit", "abort", "kill", "killpg", "raise_signal", "pthread_kill", "interrupt_main", "execv", "execve"}
# Reached with no name in the code, as the items of a queue.Queue are.
_IMPLICIT = ("__call__", "__init__", "__iter__", "__next__", "__enter__", "__exit__", "__getitem__", "forward", "queue")
_STANDARD = os.path.dirname(os.__file__)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_a(value: object, *kinds: type) -> bool:
    """isinstance would ask a proxy for its class, which runs its code."""
    return issubclass(type(value), kinds)


def _speaks(value: Any) -> bool:
    if _is_a(value, FunctionType, BuiltinFunctionType):
        is_distributed = str(value.__module__).startswith(_SPEAKING)
        return value.__name__ in _ENDING or (is_distributed and value.__name__ not in _ONLY_ASKING)
    return any(str(kind.__module__).startswith(_SPEAKING) for kind in type(value).__mro__)


def _is_standard(code: CodeType) -> bool:
    """The standard library knows nothing of ranks, and only calls what it was given."""
    file = code.co_filename
    return file.startswith("<frozen") or (file.startswith(_STANDARD) and "-packages" not in file)


def _attributes(value: object) -> Mapping[str, Any]:
    with contextlib.suppress(AttributeError, TypeError):
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    return {}


class _Search:
    def __init__(self) -> None:
        self.pending: list[Any] = []
        self.names = set(_IMPLICIT)
        self._namespaces: list[Mapping[str, Any]] = []

    def add_code(self, code: CodeType, scope: Mapping[str, Any]) -> None:
        names = set(_names(code))
        # A module may be imported inside the function.
        self.pending += [place.get(name) for place in (scope, sys.modules) for name in names]
        new, self.names = names - self.names, self.names | names
        self.pending += [each.get(name) for each in self._namespaces for name in new & each.keys()]

    def _add_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._namespaces.append(attributes)
        self.pending += [attributes.get(name) for name in self.names & attributes.keys()]

    def add_frame(self, frame: FrameType) -> None:
        values = list(frame.f_locals.values())
        self.pending += values
        if _is_standard(frame.f_code):
            self.pending += [each for value in values for each in list(_attributes(value).values())]
        else:
            self.add_code(frame.f_code, frame.f_globals)

    def _add_function(self, function: FunctionType) -> None:
        if _is_standard(function.__code__):
            return
        # The rest of torch speaks only through what it is given.
        if str(function.__module__).partition(".")[0] != "torch":
            self.add_code(function.__code__, function.__globals__)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                self.pending.append(cell.cell_contents)
        self.pending += [function.__defaults__, function.__kwdefaults__]

    def open(self, value: Any) -> None:
        if _is_a(value, FunctionType):
            self._add_function(value)
        elif _is_a(value, MethodType, staticmethod, classmethod):
            self.pending += [value.__func__, getattr(value, "__self__", None)]
        elif _is_a(value, BuiltinFunctionType):
            self.pending.append(None if _is_a(value.__self__, ModuleType) else value.__self__)
        elif _is_a(value, property):
            self.pending.append(value.fget)
        elif _is_a(value, functools.partial):
            self.pending += [value.func, value.args, value.keywords]
        elif _is_a(value, dict):
            self.pending += list(dict.values(value))
        elif type(value) in (list, tuple, set, deque):
            self.pending += list(value)
        else:
            self._add_attributes(vars(value) if _is_a(value, type) else _attributes(value))
            self.pending += value.__mro__ if _is_a(value, type) else [type(value)]


def may_release(frames: Iterable[FrameType]) -> bool:
    search = _Search()
    for frame in frames:
        search.add_frame(frame)
    # The objects are held, so that no ID comes round again.
    seen: dict[int, object] = {}
    while search.pending:
        value = search.pending.pop()
        if value is None or _is_a(value, int, float, str, bytes) or id(value) in seen:
            continue
        seen[id(value)] = value
        if _speaks(value) or len(seen) > MAX_OBJECTS:
            return True
        search.open(value)
    return "backward" in search.names
