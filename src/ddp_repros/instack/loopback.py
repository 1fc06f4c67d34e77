"""torch's store listens on every interface, whatever address it is given. Here one on loopback stays on loopback."""

from __future__ import annotations

import contextlib
import importlib
import socket
from types import ModuleType
from typing import Any

from ddp_repros.instack import old_torch
from ddp_repros.instack.imports import after_import

_ARGUMENTS = ("host_name", "port", "world_size", "is_master")


def _listener(host: str, port: int) -> socket.socket | None:
    """None leaves it to torch, which shares a port that this process serves already, or reports it as taken."""
    with contextlib.suppress(OSError, TypeError, OverflowError):
        address = socket.gethostbyname(host)
        if address.startswith("127."):
            return socket.create_server((address, port), backlog=socket.SOMAXCONN)
    return None


def _confine(distributed: ModuleType) -> None:
    store: Any = getattr(distributed, "TCPStore", None)
    if store is None or getattr(store.__init__, "__module__", None) == __name__:
        return
    needed = old_torch.options_to_serve_a_socket(importlib.import_module("torch.version").__version__, store)
    if needed is None:
        return
    construct = store.__init__

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        given = {**dict(zip(_ARGUMENTS, arguments)), **options}
        is_server = given.get("is_master") and given.get("master_listen_fd") is None
        listener = _listener(given.get("host_name", ""), given.get("port", 0)) if is_server else None
        if listener:
            given.update(needed, port=listener.getsockname()[1], master_listen_fd=listener.detach())
        leading = [given.pop(name) for name in _ARGUMENTS[: len(arguments)]]
        construct(self, *leading, *arguments[len(_ARGUMENTS) :], **given)

    store.__init__ = __init__


def confine_stores() -> None:
    after_import("torch.distributed", _confine)
