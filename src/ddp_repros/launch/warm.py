"""The harness's side of the warm launcher; instack/server.py is the other."""

import json
import os
import select
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ddp_repros.base import paths
from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.catalogue.packages import LIBRARIES
from ddp_repros.instack import old_torch
from ddp_repros.launch.observation import ADDRESS, Launch, Node

_INDUCTOR = ("torch._inductor.compile_fx", "torch._inductor.codegen.cpp", "torch._dynamo.repro.after_dynamo")
_MODULES = {library.name: library.modules for library in LIBRARIES} | {"inductor": _INDUCTOR}
_IMPORT_LIMIT = 600


class Servers:
    """The servers that this process uses. They are shared within a run, and end when their last user lets go."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._lifelines: dict[Path, int] = {}

    def close(self) -> None:
        while self._lifelines:
            os.close(self._lifelines.popitem()[1])

    def home(self, launch: Launch) -> Path:
        return self._scratch / f"warm-{fingerprint(launch.python, launch.variables)}"

    def address(self, launch: Launch) -> Path:
        """Of the server that has the launch's packages, once `connect` has started it."""
        return self.home(launch) / "+".join(_layers(launch))

    def connect(self, launch: Launch) -> socket.socket:
        home = self.home(launch)
        if home not in self._lifelines:
            home.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.mkfifo(home / "lifeline")
            self._lifelines[home] = os.open(home / "lifeline", os.O_RDWR)
        return _reach(launch, home, _layers(launch))


def _layers(launch: Launch) -> list[str]:
    """Each is imported on top of those before it, so an order in which most repros agree lets them share the most."""
    libraries = sorted(LIBRARIES[1:], key=lambda library: (len(library.brings), library.name))
    return ["torch", *(name for name in (*(each.name for each in libraries), "inductor") if name in launch.packages)]


def _dial(home: Path, name: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_IMPORT_LIMIT)
    # A socket's path holds 107 bytes; going through a descriptor fits any folder.
    folder = os.open(home, os.O_PATH)
    try:
        with suppress(FileNotFoundError, ConnectionError):
            connection.connect(f"/proc/self/fd/{folder}/{name}")
            if connection.recv(1):
                return connection
    finally:
        os.close(folder)
    connection.close()
    return None


def _reach(launch: Launch, home: Path, layers: list[str]) -> socket.socket:
    name = "+".join(layers)
    with FileLock(home / f"{name}.lock", poll_interval=0.005):
        if connection := _dial(home, name):
            return connection
        if len(layers) > 1:
            starter = _reach(launch, home, layers[:-1])
            starter.sendall(json.dumps({"serve": name, "modules": _MODULES[layers[-1]]}).encode() + b"\n")
        else:
            starter, theirs = socket.socketpair()
            with theirs, open(home / "server.log", "ab") as log:
                subprocess.run(
                    [launch.python, paths.INSTACK / "server.py", str(theirs.fileno()), *_MODULES["torch"]],
                    env=launch.variables,
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        with starter:
            starter.settimeout(_IMPORT_LIMIT)
            starter.recv(1)
        if connection := _dial(home, name):
            return connection
    raise ConnectionError(f"the warm server did not start: {(home / 'server.log').read_text(errors='replace')[-500:]}")


def _ranks(launch: Launch, nodes: Sequence[Node], port: int, folder: Path) -> dict[int, dict[str, object]]:
    """Each rank's folder, arguments and variables, as torchrun gives them with a static rendezvous."""
    places = [(number, node, local) for number, node in enumerate(nodes) for local in range(node.ranks)]
    ranks: dict[int, dict[str, object]] = {}
    handling = old_torch.async_error_handling(launch.torch)
    for rank, (number, node, local) in enumerate(places):
        values = {
            **dict.fromkeys(["RANK", "ROLE_RANK"], rank),
            **dict.fromkeys(["WORLD_SIZE", "ROLE_WORLD_SIZE"], len(places)),
            "LOCAL_RANK": local,
            "LOCAL_WORLD_SIZE": node.ranks,
            "GROUP_RANK": number,
            "GROUP_WORLD_SIZE": len(nodes),
            "ROLE_NAME": "default",
            "MASTER_ADDR": ADDRESS,
            "MASTER_PORT": port,
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
            handling: launch.variables.get(handling, 1),
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_USE_AGENT_STORE": True,
            "TORCHELASTIC_ERROR_FILE": folder / f"{rank}.error.json",
        }
        variables = node.variables | {key: str(value) for key, value in values.items()}
        ranks[rank] = {"cwd": str(node.cwd), "arguments": node.arguments, "variables": variables}
    return ranks


class Forked:
    """Processes that a server has been asked for."""

    def __init__(self, connection: socket.socket, request: dict[str, object]) -> None:
        self._connection = connection
        self.returncode: int | None = None
        # It turns readable when they have ended.
        self.descriptor: int | None = connection.fileno()
        connection.sendall(json.dumps(request).encode() + b"\n")

    def poll(self, wait: float = 0) -> int | None:
        if self.returncode is None and select.select([self._connection], [], [], wait)[0]:
            self.returncode = 1
            with suppress(ConnectionError, ValueError):
                self.returncode = int(self._connection.recv(16))
        return self.returncode

    def close(self) -> None:
        """The lifeline is already cut; this waits until they are gone."""
        self.poll(wait=10)
        self._connection.close()


def start_ranks(servers: Servers, launch: Launch, nodes: Sequence[Node], folder: Path, port: int) -> Forked:
    """With no agent: their supervisor does its work."""
    ranks = _ranks(launch, nodes, port, folder)
    request = {"role": "cell", "folder": str(folder), "processes": ranks, "full_exit": launch.full_exit}
    return Forked(servers.connect(launch), request)
