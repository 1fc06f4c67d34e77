"""Which cells a request will run, on how many workers, and what that will cost."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ddp_repros.catalogue.matrix import Stack
from ddp_repros.machine import memory, reservation
from ddp_repros.plan.jobs import Job, Request
from ddp_repros.results import record
from ddp_repros.results.cell import Cell
from ddp_repros.run import estimate


def default_workers(cells: int, request: Request) -> int:
    cores, present = len(os.sched_getaffinity(0)), memory.measure()
    host = present.limit or present.host
    if not request.gpus:
        # One more than the cores, since a cell spends part of its time waiting; a cell takes up to 2 GB.
        return max(1, min(cores + 1, host // (2 << 30), 16, cells // 2))
    # Twice the cores, so that the hang cells' waits overlap. With CUDA a cell takes up to 3 GB.
    limits = [2 * cores, host // (3 << 30), reservation.cells_at_once(request.gpus, request.ranks or 2), 16, cells]
    if present.shared:
        # NCCL's buffers go there, and a container's is small by default.
        limits.append((present.shared_free or 0) // (256 << 20))
    return max(1, min(limits))


def recorded_for(jobs: Iterable[Job]) -> dict[str, list[Cell]]:
    repros = {job.repro.id: job.repro for job in jobs}
    return {repro_id: record.current(repro) for repro_id, repro in repros.items()}


def still_wanted(jobs: Iterable[Job], recorded: dict[str, list[Cell]]) -> list[Job]:
    """With --missing, only those that have no record and can get one here."""
    known = {cell.key for cells in recorded.values() for cell in cells}
    return [job for job in jobs if not (job.request.only_missing and (job.key in known or job.obstacle))]


@dataclass(frozen=True)
class Agenda:
    request: Request
    jobs: list[Job]
    recorded: dict[str, list[Cell]]
    chosen_workers: int | None = None

    @cached_property
    def runnable(self) -> list[Job]:
        """Those that will start ranks, as far as can be known before a stack is built."""
        return [job for job in self.jobs if not (job.obstacle or job.absent_packages)]

    @cached_property
    def stacks(self) -> list[Stack]:
        """Those that will be built."""
        return list({job.stack.name: job.stack for job in self.jobs if not job.obstacle}.values())

    @property
    def workers(self) -> int:
        cells = len(self.runnable)
        return min(self.chosen_workers or default_workers(cells, self.request), cells)

    @cached_property
    def gigabytes(self) -> int:
        return estimate.gigabytes(self.stacks)

    @property
    def minutes(self) -> int:
        return estimate.minutes(self.runnable, self.recorded, self.workers, self.gigabytes)
