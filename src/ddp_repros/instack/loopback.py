"""torch's store listens on every interface, whatever address it is given. Here one on loopback stays on loopback."""

from __future__ import annotations

import contextlib
import socket
from types import ModuleType
from typing import Any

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
    store = getattr(distributed, "TCPStore", None)
    # Before 2.1 a store cannot be handed a socket. One that is confined already has no docstring.
    if store is None or "master_listen_fd" not in (store.__init__.__doc__ or ""):
        return
    construct = store.__init__

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        options = {**dict(zip(_ARGUMENTS, arguments)), **options}
        is_server = options.get("is_master") and options.get("master_listen_fd") is None
        listener = _listener(options.get("host_name", ""), options.get("port", 0)) if is_server else None
        if listener:
            options.update(port=listener.getsockname()[1], master_listen_fd=listener.detach())
        leading = [options.pop(name) for name in _ARGUMENTS[: len(arguments)]]
        construct(self, *leading, *arguments[len(_ARGUMENTS) :], **options)

    store.__init__ = __init__


def confine_stores() -> None:
    after_import("torch.distributed", _confine)
