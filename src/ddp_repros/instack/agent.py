"""One of torch's launchers, as its own command runs it: python agent.py FOLDER NAME MODULE OPTIONS..."""

from __future__ import annotations

import os
import runpy
import sys

import boot  # type: ignore[import-not-found]  # noqa: F401

from ddp_repros.instack import events, loopback, threads


def run(folder: str, name: str, arguments: list[str]) -> None:
    loopback.confine_stores()
    # Agents can wait for each other too.
    threads.start_answering(folder, name)
    events.note(folder, name, pid=os.getpid())
    sys.argv[1:] = arguments[1:]
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2], sys.argv[3:])
