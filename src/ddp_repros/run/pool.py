"""Worker processes that each run one cell at a time. The death of one costs only the cell that it was running.

The standard pools do not give that: one breaks as a whole, and the other waits for ever.
"""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait

from ddp_repros.base.lifetime import die_with
from ddp_repros.plan.jobs import Job
from ddp_repros.results.cell import Cell
from ddp_repros.run.cell import lost, run_cell
from ddp_repros.run.workbench import Workbench


def _work(connection: Connection, parent: int, jobs: Sequence[Job], new_bench: Callable[[], Workbench]) -> None:
    die_with(parent)
    # The parent ends its workers. Unlike SIG_IGN, a handler does not pass on to the ranks.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with closing(new_bench()) as bench:
        while (index := connection.recv()) is not None:
            connection.send(run_cell(jobs[index], bench))


class _Worker:
    def __init__(self, jobs: Sequence[Job], new_bench: Callable[[], Workbench]) -> None:
        self._jobs = jobs
        self.connection, theirs = multiprocessing.Pipe()
        # Forked, so that it has the imports and the jobs at once. This process starts no thread.
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=_work, args=(theirs, os.getpid(), jobs, new_bench))
        self.process.start()
        theirs.close()

    def give(self, index: int | None) -> None:
        """None lets it go."""
        if index is not None:
            self.job = self._jobs[index]
        # A worker that has died is found out when its answer is due.
        with suppress(ConnectionError):
            self.connection.send(index)

    def answer(self) -> Cell:
        try:
            cell: Cell = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return lost(self.job, f"the harness's worker died, with status {self.process.exitcode}")
        return cell


def run_all(
    jobs: Sequence[Job], workers: int, new_bench: Callable[[], Workbench]
) -> Generator[tuple[Job, Cell], None, None]:
    """Each job with its cell, as it finishes. Closing this kills the workers, and with them their ranks."""
    waiting, started = deque(range(len(jobs))), list[_Worker]()
    busy: dict[object, _Worker] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                started.append(worker := _Worker(jobs, new_bench))
                worker.give(waiting.popleft())
                busy[worker.connection] = worker
            for connection in wait([worker.connection for worker in busy.values()]):
                worker = busy[connection]
                yield worker.job, worker.answer()
                if waiting and worker.process.is_alive():
                    worker.give(waiting.popleft())
                else:
                    busy.pop(connection).give(None)
    finally:
        for worker in started:
            worker.process.kill()
            worker.process.join()
            worker.connection.close()
