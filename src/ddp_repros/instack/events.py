"""The folder through which the harness and a cell's processes speak.

The harness puts there `script.json` (what to run), a FIFO `N.out` for each rank's output, and the FIFO `lifeline`,
which it holds open while it wants the ranks alive. Rank N appends to `N.events`, and makes the FIFO `N.ask`.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import Any

# What can be written to `N.ask`, and the file that then gets the rank's threads.
# Only the thorough one follows the threads' code and looks at the children, which can take a tenth of a second.
BRIEF, THOROUGH, AT_FAILURE = b"?", b"*", b"!"
ANSWERS = {BRIEF: "brief", THOROUGH: "thorough", AT_FAILURE: "at-failure"}
# In place of a number: the process of a script that starts its ranks itself.
PARENT = "parent"
# Before a node's number: its torchrun agent.
AGENT = "launcher"


def script_of(folder: str) -> dict[str, Any]:
    with open(f"{folder}/script.json") as file:
        return dict(json.load(file))


def note(folder: str, rank: str, **event: object) -> None:
    with open(f"{folder}/{rank}.events", "a") as events:
        events.write(json.dumps({"time": time.monotonic(), **event}) + "\n")


def ask(folder: str, rank: str, question: bytes) -> bool:
    """False for a rank that has not begun, or has ended."""
    with contextlib.suppress(OSError), open(os.open(f"{folder}/{rank}.ask", os.O_WRONLY | os.O_NONBLOCK), "wb") as fifo:
        fifo.write(question)
        fifo.flush()
        return True
    return False


def open_lifeline(path: str) -> int:
    """A descriptor that turns readable when the harness lets go; exits if it already has."""
    with contextlib.suppress(FileNotFoundError):
        lifeline = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.read(lifeline, 1)
        except BlockingIOError:
            return lifeline
    os._exit(1)
