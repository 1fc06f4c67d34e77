"""Handing out GPUs to cells, across workers and across one user's runs.

A repro's rank takes one of a GPU's places. A cell of unknown size, or on a GPU in exclusive mode, takes the whole GPU.
"""

import fcntl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ddp_repros.base import paths
from ddp_repros.machine.gpus import Gpu


def _try_lock(path: Path, mode: int, held: ExitStack) -> bool:
    with ExitStack() as opened:
        try:
            fcntl.flock(opened.enter_context(path.open("a+")), mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        held.push(opened.pop_all())
        return True


def _take(gpu: Gpu, ranks: int | None, folder: Path, held: ExitStack) -> int | None:
    """Take room for `ranks`, or with None the whole GPU. Returns how many places were taken already."""
    if ranks is None or gpu.exclusive or ranks >= gpu.places:
        return 0 if _try_lock(folder / f"{gpu.uuid}.lock", fcntl.LOCK_EX, held) else None
    if not _try_lock(folder / f"{gpu.uuid}.lock", fcntl.LOCK_SH, held):
        return None
    taken = 0
    for place in range(gpu.places):
        taken += _try_lock(folder / f"{gpu.uuid}-{place}.lock", fcntl.LOCK_EX, held)
        if taken == ranks:
            return place + 1 - ranks
    return None


def _gather(gpus: Sequence[Gpu], count: int, ranks: int | None, folder: Path, held: ExitStack) -> list[Gpu] | None:
    """The least busy GPUs that have room, in the box's order."""
    offers = []
    with ExitStack() as every:
        for gpu in gpus:
            locks = every.enter_context(ExitStack())
            if (busy := _take(gpu, ranks, folder, locks)) is not None:
                offers.append((busy, gpu, locks))
        if len(offers) < count:
            return None
        chosen = sorted(offers, key=lambda offer: offer[0])[:count]
        for _, _, locks in chosen:
            held.push(locks.pop_all())
    return sorted((gpu for _, gpu, _ in chosen), key=gpus.index)


@contextmanager
def reserve(gpus: Sequence[Gpu], count: int, ranks_each: int | None = None) -> Iterator[list[Gpu]]:
    """Wait for `count` GPUs with room for `ranks_each` more ranks; with None, for whole GPUs."""
    if count > len(gpus):
        raise ValueError(f"cannot reserve {count} of {len(gpus)} GPUs")
    if not count:
        yield []
        return
    folder = paths.cache() / "gpus"
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        # One cell gathers at a time: two cannot each hold half of what they need, and a large one gets its turn.
        with open(folder / f"gather-{min(gpu.uuid for gpu in gpus)}.lock", "a+") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            while (taken := _gather(gpus, count, ranks_each, folder, held)) is None:
                time.sleep(0.05)
        yield taken


def cells_at_once(gpus: Sequence[Gpu], ranks: int) -> int:
    """How many cells of this many ranks the GPUs have room for."""
    return max(1, sum(1 if gpu.exclusive else gpu.places for gpu in gpus) // ranks)
