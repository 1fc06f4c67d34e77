"""The harness's side of the warm launcher; instack/server.py is the other."""

import json
import os
import select
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ddp_repros import paths
from ddp_repros.environments.environment import fingerprint
from ddp_repros.launch.observation import Launch
from ddp_repros.launch.torchrun import ADDRESS

# Each is imported on top of those before it.
_LAYERS = ("accelerate", "transformers", "peft", "trl", "inductor")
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
        return self._scratch / f"warm-{fingerprint(launch.python, launch.cwd)}"

    def connect(self, launch: Launch) -> socket.socket:
        home = self.home(launch)
        if home not in self._lifelines:
            home.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                os.mkfifo(home / "lifeline")
            self._lifelines[home] = os.open(home / "lifeline", os.O_RDWR)
        return _reach(launch, home, ["torch", *(layer for layer in _LAYERS if layer in launch.packages)])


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
            starter.sendall(json.dumps({"serve": name, "package": layers[-1]}).encode() + b"\n")
        else:
            starter, theirs = socket.socketpair()
            with theirs, open(home / "server.log", "ab") as log:
                subprocess.run(
                    [launch.python, paths.INSTACK / "server.py", str(theirs.fileno())],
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


def rank_variables(rank: int, ranks: int, port: int, folder: Path) -> dict[str, str]:
    """What torchrun gives a rank of a one-node job with a static rendezvous."""
    values = {
        **dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], rank),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], ranks),
        "GROUP_RANK": 0,
        "GROUP_WORLD_SIZE": 1,
        "ROLE_NAME": "default",
        "MASTER_ADDR": ADDRESS,
        "MASTER_PORT": port,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_USE_AGENT_STORE": True,
        "TORCHELASTIC_ERROR_FILE": folder / f"{rank}.error.json",
    }
    return {key: str(value) for key, value in values.items()}


class Warm:
    def __init__(
        self, connection: socket.socket, launch: Launch, folder: Path, cwd: Path, port: int, variables: dict[str, str]
    ) -> None:
        self._connection = connection
        self._status: int | None = None
        self.descriptor: int | None = connection.fileno()
        ranks = {rank: variables | rank_variables(rank, launch.ranks, port, folder) for rank in range(launch.ranks)}
        cell = {"folder": str(folder), "cwd": str(cwd), "environments": ranks, "arguments": launch.arguments}
        connection.sendall(json.dumps(cell | {"full_exit": launch.full_exit}).encode() + b"\n")

    def poll(self, wait: float = 0) -> int | None:
        if self._status is None and select.select([self._connection], [], [], wait)[0]:
            self._status = 1
            with suppress(ConnectionError, ValueError):
                self._status = int(self._connection.recv(16))
        return self._status

    def close(self) -> None:
        """The lifeline is already cut; this waits until the ranks are gone."""
        self.poll(wait=10)
        self._connection.close()
