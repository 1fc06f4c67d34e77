"""The collectives that a rank starts. They are seen at the process group, below all that torch.compile rewrites."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from ddp_repros.instack.watcher import callers, prints
from ddp_repros.instack.watcher.trace import Trace

# For each method of a process group: its operation, and the argument whose size all ranks must agree on, if any.
METHODS = {
    **dict.fromkeys(["allreduce", "allreduce_coalesced"], ("all_reduce", 0)),
    **dict.fromkeys(["allgather", "allgather_coalesced", "_allgather_base", "all_gather_single"], ("all_gather", 0)),
    **dict.fromkeys(["reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"], ("reduce_scatter", 1)),
    **dict.fromkeys(["alltoall", "alltoall_base", "all_to_all_single"], ("all_to_all", None)),
    **dict.fromkeys(["gather", "gather_single"], ("gather", 1)),
    "broadcast": ("broadcast", 0),
    "reduce": ("reduce", 0),
    "scatter": ("scatter", 0),
    "barrier": ("barrier", None),
    "monitored_barrier": ("monitored_barrier", None),
    "send": ("send", 0),
    "recv": ("recv", 0),
    "recv_anysource": ("recv", 0),
}
MAX_KINDS = 4096
# The default group's name in a trace. It also stands for that group before it exists.
WORLD = "world"


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _option(operation: str, options: Any) -> str:
    """What else the ranks must agree on."""
    found = []
    if operation in ("all_reduce", "reduce", "reduce_scatter") and hasattr(options, "reduceOp"):
        found.append(str(getattr(getattr(options.reduceOp, "op", options.reduceOp), "name", "")))
    if operation in ("broadcast", "reduce", "gather", "scatter") and hasattr(options, "rootRank"):
        found.append(f"root {options.rootRank}")
    return ", ".join(filter(None, found))


class Calls:
    def __init__(self, trace: Trace, parameters: Callable[[], Sequence[Any]]) -> None:
        self._trace, self._parameters = trace, parameters
        self._kinds: dict[object, bytes] = {}
        self._groups: dict[str, str] = {}
        # Calls on other threads, and within a backward pass, come in no fixed order: they are noted, not compared.
        self.thread = _thread.get_ident()
        self.is_in_backward = False
        self.count = 0
        self.is_training = False
        # Under Join, ranks make unlike calls by design.
        self.is_joining = False

    def name_of(self, group: Any) -> str | None:
        """None for one that was made without torch.distributed's functions."""
        if group is WORLD or (group is c10d.group.WORLD and group is not None):
            return WORLD
        if group not in c10d._pg_names or group not in c10d._pg_group_ranks:
            return None
        own_name = c10d._pg_names[group]
        if own_name not in self._groups:
            ranks = sorted(c10d._pg_group_ranks[group])
            # Where only its members make a group, another one elsewhere gets the same name from torch.
            self._groups[own_name] = f"{own_name}-{prints.digest(repr(ranks).encode())}"
            self._trace.note("group", name=self._groups[own_name], ranks=ranks)
        return self._groups[own_name]

    def unseen(self) -> int:
        """How many collectives were started from C++, as DTensor's are. Old releases do not count them."""
        total = 0
        for group in list(c10d._pg_names):
            try:
                total += group._get_sequence_number_for_group()
            except (AttributeError, RuntimeError):
                continue
        return total - self.count

    def _holds(self, tensors: Sequence[Any]) -> str:
        addresses = {tensor.data_ptr() for tensor in tensors if prints.is_readable(tensor)}
        for parameter in filter(prints.is_readable, self._parameters() if addresses else ()):
            if parameter.data_ptr() in addresses:
                return "weights"
            if parameter.is_leaf and prints.is_readable(parameter.grad) and parameter.grad.data_ptr() in addresses:
                return "gradients"
        return ""

    def note(
        self,
        group: Any,
        operation: str,
        places: tuple[callers.Place, ...],
        *,
        tensors: Sequence[Any] = (),
        sized: Sequence[Any] = (),
        option: str = "",
        peer: int | None = None,
        key: str = "",
    ) -> None:
        name = None if self.is_joining else self.name_of(group)
        shape, dtype = (tensors[-1].shape, tensors[-1].dtype) if tensors else (None, None)
        size = sum(tensor.numel() for tensor in sized)
        identity = name, operation, places, shape, dtype, size, option, peer, key, self.is_training
        if identity not in self._kinds:
            if len(self._kinds) == MAX_KINDS:
                self._kinds.clear()
            self._trace.note(
                "kind",
                number=len(self._kinds),
                group=name,
                operation=operation,
                places=places,
                shape=shape and list(shape),
                dtype=str(dtype or "").replace("torch.", ""),
                size=size,
                option=option,
                peer=peer,
                key=key,
                holds=self._holds(tensors),
                is_training=self.is_training,
            )
            self._kinds[identity] = b"%d\n" % len(self._kinds)
        self.count += 1
        self._trace.write(self._kinds[identity])

    def on_method(self, method: str, group: Any, arguments: Sequence[Any]) -> None:
        operation, sized = METHODS[method]
        peer = None
        if method in ("send", "recv") and len(arguments) > 1 and group in c10d._pg_group_ranks:
            peer = next((rank for rank, local in c10d._pg_group_ranks[group].items() if local == arguments[1]), None)
        is_reduced = operation in ("all_reduce", "reduce", "all_gather", "gather")
        self.note(
            group if _thread.get_ident() == self.thread and not self.is_in_backward else None,
            operation,
            callers.places(),
            tensors=_tensors(arguments[:2]),
            sized=_tensors(arguments[sized : sized + 1]) if sized is not None else (),
            option=_option(operation, arguments[-1] if arguments else None),
            peer=peer,
            key=callers.loop_key(list(islice(callers.outside_torch(sys._getframe()), 5))) if is_reduced else "",
        )
