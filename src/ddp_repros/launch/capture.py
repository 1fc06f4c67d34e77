"""One stream of output, kept in bounded memory and disk."""

import os
from collections.abc import Callable
from pathlib import Path

KEPT_BYTES = 256 << 10


class Capture:
    """Reads a FIFO. The log file gets its start and its end, and `listen` gets all of it."""

    def __init__(self, fifo: Path, log: Path, listen: Callable[[bytes], None] = lambda _: None) -> None:
        os.mkfifo(fifo)
        # Open for writing too, so that it never reads as ended between one writer and the next.
        self.descriptor = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        self._log, self._listen = log, listen
        self._size = 0
        self._tail = b""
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
        self._listen(chunk)
        return True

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
            self._listen(b"\n")
            unwritten = self._size - KEPT_BYTES
            if unwritten > KEPT_BYTES:
                self._append(f"\n[{unwritten - KEPT_BYTES} bytes left out]\n".encode())
            if unwritten > 0:
                self._append(self._tail[-unwritten:])
        finally:
            os.close(self.descriptor)
