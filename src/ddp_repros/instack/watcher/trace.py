"""A rank's trace: one JSON value a line. An object is an event, and a number is one more call of that kind."""

from __future__ import annotations

import json
import os
import time
import weakref

from ddp_repros.instack.watcher import GIVEN_UP, TRACE, TRACE_VERSION, Settings


class Trace:
    """Each line is written at once, since the very next call may abort the process."""

    def __init__(self, settings: Settings, rank: int, size: int, meeting: str | None) -> None:
        """`meeting` is the same on the ranks of one job. It is None for a process with no process group."""
        self.rank = rank
        self._stem = os.path.join(settings.folder, f"rank{rank}-{os.urandom(4).hex()}")
        self._file = os.open(self._stem + TRACE, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._is_closed = False
        # Not before every thread has let go, or one could write to whichever file got the number next.
        weakref.finalize(self, os.close, self._file).atexit = False
        self.note(
            "start",
            version=TRACE_VERSION,
            rank=rank,
            size=size,
            meeting=meeting,
            token=settings.token,
            pid=os.getpid(),
            parent=os.getppid(),
            restart=os.environ.get("TORCHELASTIC_RESTART_COUNT"),
            time=time.time(),
        )

    def write(self, line: bytes) -> None:
        while line and not self._is_closed:
            line = line[os.write(self._file, line) :]

    def note(self, event: str, **fields: object) -> None:
        self.write(json.dumps({"event": event, **fields}, separators=(",", ":")).encode() + b"\n")

    def publish(self) -> None:
        """NFS shows other nodes what was written once a descriptor is closed."""
        os.close(os.dup(self._file))

    def close(self) -> None:
        self.publish()
        self._is_closed = True

    def mark_given_up(self) -> None:
        """An empty file, which mostly fits on a full disk too."""
        os.close(os.open(self._stem + GIVEN_UP, os.O_WRONLY | os.O_CREAT, 0o666))
