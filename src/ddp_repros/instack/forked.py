"""What a fork of the warm server does with a request.

The request's `role` says what its `processes` are: all the ranks of a "cell", one of torchrun's "agent"s, or one "rank"
that such an agent has asked for through relay.py.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import tempfile
from datetime import timedelta
from typing import Any

from ddp_repros.instack import agent, events, old_torch, script, supervisor


def _settle_in(process: dict[str, Any]) -> None:
    import torch

    os.chdir(process["cwd"])
    os.environ.update(process["variables"])
    # A rank is shown only its own GPUs.
    old_torch.forget_gpu_count(torch)
    tempfile.tempdir = None
    torch.default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _agents_store(variables: dict[str, str]) -> object:
    import torch.distributed

    address, port = variables["MASTER_ADDR"], int(variables["MASTER_PORT"])
    return torch.distributed.TCPStore(address, port, is_master=True, timeout=timedelta(seconds=60))


def lead(connection: socket.socket, request: dict[str, Any]) -> str:
    """Fork the processes, and tell how they ended. Returns only in one of them, with its name."""
    folder, processes = request["folder"], request["processes"]
    lifeline = events.open_lifeline(f"{folder}/lifeline")
    gate, opener = os.pipe()
    forked = supervisor.fork_ranks(folder, list(processes))
    if isinstance(forked, str):
        connection.close()
        os.close(opener)
        _settle_in(processes[forked])
        os.read(gate, 1)
        os.close(gate)
        os.close(lifeline)
        return forked
    # The store starts a thread, so it comes after the forks; the gate spares the ranks a slow reconnect.
    _store = _agents_store(processes["0"]["variables"]) if request["role"] == "cell" else None
    os.close(opener)
    with contextlib.suppress(OSError):
        if request["role"] == "rank":
            connection.sendall(b"%d\n" % os.getpid())
    # The connection turns readable if torchrun kills the relay.
    status = supervisor.supervise(folder, forked, [lifeline, connection.fileno()])
    with contextlib.suppress(OSError):
        connection.sendall(b"%d\n" % status)
    connection.close()
    os._exit(0)


def work(request: dict[str, Any], name: str) -> None:
    run = agent.run if request["role"] == "agent" else script.run
    run(request["folder"], name, request["processes"][name]["arguments"])
