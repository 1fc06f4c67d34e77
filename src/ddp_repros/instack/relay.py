"""What a forked torchrun starts for each rank. It has the warm server fork the rank, and ends as that did."""

import json
import os
import signal
import socket
import sys

import boot  # type: ignore[import-not-found]  # noqa: F401

from ddp_repros.instack import events, supervisor


def main() -> None:
    folder, (home, name) = os.environ.pop("DDP_REPROS_CELL"), os.path.split(os.environ.pop("DDP_REPROS_SERVER"))
    own = {"cwd": os.getcwd(), "arguments": sys.argv[1:], "variables": dict(os.environ)}
    request = {"role": "rank", "folder": folder, "processes": {os.environ["RANK"]: own}}
    # A socket's path holds 107 bytes.
    os.chdir(home)
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
        connection.connect(name)
        answers.read(1)
        connection.sendall(json.dumps({**request, "full_exit": events.script_of(folder)["full_exit"]}).encode() + b"\n")
        leader = int(answers.readline())
        signal.signal(signal.SIGTERM, lambda *_: os.kill(leader, signal.SIGTERM))
        supervisor.end_as(int(answers.readline() or 1))


if __name__ == "__main__":
    main()
