"""Proof that a cell hangs. Each proof is a generator that is advanced once a tick, and returns the ranks' stacks."""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import TypeVar

import psutil

from ddp_repros.launch import stacks

TICK = 0.1
WATCHDOG = re.compile(r"Watchdog caught collective operation timeout.*|Aborting process on rank \d+ due to timeout.*")
# gloo's event loop wakes every 10 ms, and costs a clock tick now and then.
IDLE_CPU_SECONDS = 0.035

T = TypeVar("T")
Ticks = Generator[None, None, T]
Stacks = dict[int, list[stacks.Thread]]


class Watch:
    def __init__(self, folder: Path, live: Callable[[], dict[int, int]], output: Callable[[], str]) -> None:
        """`live` gives each running rank's process ID, or nothing until all have started."""
        self._folder, self._live, self._output = folder, live, output

    def _switches(self) -> dict[int, int] | None:
        """How often each rank's main thread has been scheduled; None unless all are asleep."""
        counts = {}
        for pid in self._live().values():
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_SLEEPING:
                return None
            counts[pid] = sum(process.num_ctx_switches())
        return counts or None

    def _still(self, ticks: int) -> Ticks[dict[int, int] | None]:
        """The switch counts, if for `ticks` samples no main thread woke and no other thread or child did work."""
        with suppress(psutil.Error, FileNotFoundError, ProcessLookupError):
            before = self._switches()
            yield
            if before is None or self._switches() != before:
                return None
            ranks = list(map(psutil.Process, before))
            family = ranks + [child for rank in ranks for child in rank.children(recursive=True)]
            cpu = [sum(process.cpu_times()[:2]) for process in family]
            while ticks:
                yield
                spent = [sum(process.cpu_times()[:2]) - start for process, start in zip(family, cpu, strict=True)]
                if self._switches() != before or max(spent) > IDLE_CPU_SECONDS:
                    return None
                # On a loaded machine a thread with work may get no CPU, but it is always runnable.
                ticks -= not any(map(_has_runnable_thread, family))
            return before
        yield
        return None

    def _ask(self, rank: int) -> None:
        (self._folder / f"{rank}.frames").unlink(missing_ok=True)
        # With no reader, the rank has just ended.
        with suppress(OSError), open(os.open(self._folder / f"{rank}.ask", os.O_WRONLY | os.O_NONBLOCK), "wb") as fifo:
            fifo.write(b"?")

    def dump(self) -> Ticks[Stacks]:
        """A rank that holds the GIL and never lets go cannot answer, and is given with no thread."""
        files = {rank: self._folder / f"{rank}.frames" for rank in self._live()}
        for rank in files:
            self._ask(rank)
        for _ in range(20):
            yield
            if all(file.exists() for file in files.values()):
                break
        return {rank: stacks.parse(file.read_text()) if file.exists() else [] for rank, file in files.items()}

    def gloo(self) -> Ticks[dict[int, str]]:
        """Every live rank sits in a collective, before and after a stretch in which nothing ran."""
        examined = None
        while True:
            counts = yield from self._still(1)
            # Ranks that have not moved would give the same answer.
            if counts is None or counts == examined:
                continue
            first = yield from self.dump()
            if not all(first.values()):
                # On a loaded machine an answer may only be late.
                continue
            if not all(map(stacks.waits_for_peers, first.values())):
                examined = yield from self._still(0)
            elif (yield from self._still(5)) and first and first == (yield from self.dump()):
                return {rank: stacks.show(threads) for rank, threads in first.items()}

    def nccl(self, interval: int = 50) -> Ticks[dict[int, str]]:
        """A blocked rank spins, so the proof is the watchdog's. It also fires on a slow peer: no rank may move."""
        samples: deque[Stacks] = deque(maxlen=4)
        for latest in self._samples(interval):
            if reports := WATCHDOG.findall(self._output()):
                # A watchdog may free its rank before it reports, so the last sample proves nothing either way.
                if _stood_still(list(samples)[:-1]):
                    break
            elif latest is not None:
                samples.append({rank: threads[:1] for rank, threads in latest.items()})
            yield
        said = list(dict.fromkeys(reports))
        return {rank: "\n".join([stacks.show(threads), *said]) for rank, threads in samples[0].items()}

    def _samples(self, interval: int) -> Iterator[Stacks | None]:
        """One item a tick, without end: a dump after every `interval` of them, and otherwise None."""
        while True:
            yield from repeat(None, interval)
            yield (yield from self.dump())


def _has_runnable_thread(process: psutil.Process) -> bool:
    states = (stat.read_bytes().rpartition(b")")[2][1:2] for stat in Path(f"/proc/{process.pid}/task").glob("*/stat"))
    return any(state not in b"SZ" for state in states)


def _stood_still(samples: list[Stacks]) -> bool:
    if len(samples) < 3 or not samples[0] or any(sample != samples[0] for sample in samples):
        return False
    return not any(map(_is_waiting_locally, samples[0].values()))


def _is_waiting_locally(threads: list[stacks.Thread]) -> bool:
    return not threads or threads[0][0].is_stdlib or "sleep(" in threads[0][0].source
