"""One stream of output, kept in bounded memory and disk."""

import os
import re
from pathlib import Path

from ddp_repros.judge import checks

KEPT_BYTES = 256 << 10
MAX_CHECKS = 1000
MAX_CHECK_BYTES = 16 << 10


class Capture:
    """Reads a FIFO. The log file gets its start and its end; checks are picked from all of it."""

    def __init__(self, fifo: Path, log: Path) -> None:
        os.mkfifo(fifo)
        # Open for writing too, so that it never reads as ended between one writer and the next.
        self.descriptor = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        self.checks: dict[str, None] = {}
        # Whether a check was dropped that is not known to hold.
        self.overflowed = False
        self._kept = {True: 0, False: 0}
        self._log = log
        self._size = 0
        self._tail = self._line = b""
        log.write_bytes(b"")

    def read(self) -> bool:
        try:
            chunk = os.read(self.descriptor, 1 << 16)
        except BlockingIOError:
            return False
        if self._size < KEPT_BYTES:
            self._append(chunk[: KEPT_BYTES - self._size])
        self._size += len(chunk)
        self._tail = (self._tail + chunk)[-KEPT_BYTES:]
        lines, _, rest = (self._line + chunk).rpartition(b"\n")
        done, _, self._line = rest.rpartition(b"\r")
        self._pick(lines + b"\n" + done)
        if len(self._line) > MAX_CHECK_BYTES:
            # Of a line that is too long, enough is kept to know later whether it was a check.
            marks = (mark for mark in (b"got=", b" right=") if mark in self._line)
            self._line = b"".join([*marks, self._line[-MAX_CHECK_BYTES:]])
        return True

    def _pick(self, lines: bytes) -> None:
        if b"got=" not in lines:
            return
        for line in re.split(rb"[\r\n]", lines):
            if b"got=" in line and b" right=" in line:
                self._keep(line)

    def _keep(self, line: bytes) -> None:
        """Every check is looked at. Those that hold cannot crowd out one that does not."""
        text = line.decode(errors="replace")
        if len(line) >= MAX_CHECK_BYTES:
            self.overflowed = True
        elif text not in self.checks:
            holds = checks.parse(0, text).holds
            if self._kept[holds] < MAX_CHECKS:
                self._kept[holds] += 1
                self.checks[text] = None
            elif not holds:
                self.overflowed = True

    def _append(self, data: bytes) -> None:
        with self._log.open("ab") as log:
            log.write(data)

    @property
    def end(self) -> str:
        return self._tail[-(16 << 10) :].decode(errors="replace")

    def close(self) -> None:
        try:
            # A pipe holds 1 MiB at most; a writer that is somehow still alive must not keep us here.
            for _ in range(32):
                self.read()
            self._pick(self._line)
            unwritten = self._size - KEPT_BYTES
            if unwritten > KEPT_BYTES:
                self._append(f"\n[{unwritten - KEPT_BYTES} bytes left out]\n".encode())
            if unwritten > 0:
                self._append(self._tail[-unwritten:])
        finally:
            os.close(self.descriptor)
