"""Whether a cell's processes are doing anything, as seen from outside them."""

import re
from collections.abc import Collection
from pathlib import Path

import psutil

from ddp_repros.launch.ranks import Ticks

# gloo's event loop wakes every 10 ms, and costs a clock tick now and then.
IDLE_CPU_SECONDS = 0.035
# Helpers that wake now and then, but never join a process group or signal their rank.
_HELPER = re.compile(
    r"multiprocessing\.(resource_tracker|forkserver) import main"
    r"|^(\S*/)?(sleep|tail|tee|nvidia-smi|torch_shm_manager|wandb-core|wandb-service\S*)( |$)| -m wandb service"
)


def switches(pids: Collection[int]) -> dict[int, int] | None:
    """How often each one's main thread has been scheduled; None unless all are asleep."""
    counts = {}
    for process in map(psutil.Process, pids):
        if process.status() != psutil.STATUS_SLEEPING:
            return None
        counts[process.pid] = sum(process.num_ctx_switches())
    return counts


def _parents(ranks: Collection[int]) -> set[int]:
    return {psutil.Process(pid).ppid() for pid in ranks}


def others_beside(ranks: Collection[int]) -> set[psutil.Process]:
    """All that the ranks have started. An orphan falls to its rank's supervisor, so the search begins there."""
    found = (process for parent in _parents(ranks) for process in psutil.Process(parent).children(recursive=True))
    return {process for process in found if process.pid not in ranks and process.status() != psutil.STATUS_ZOMBIE}


def is_helper(process: psutil.Process, ranks: Collection[int]) -> bool:
    """Further down, a `sleep` may be a step of a child that goes on to more, and a server's fork does real work."""
    command = " ".join(process.cmdline())
    is_direct = process.ppid() in {*ranks, *_parents(ranks)}
    return "/torch/_inductor/compile_worker/" in command or (is_direct and bool(_HELPER.search(command)))


def _has_runnable_thread(process: psutil.Process) -> bool:
    states = (stat.read_bytes().rpartition(b")")[2][1:2] for stat in Path(f"/proc/{process.pid}/task").glob("*/stat"))
    return any(state not in b"SZ" for state in states)


def stay_quiet(processes: Collection[psutil.Process], samples: int) -> Ticks[bool]:
    """Whether no thread of theirs does any work to speak of, until that many samples have found all asleep."""
    before = {process: sum(process.cpu_times()[:2]) for process in processes}
    while samples:
        yield
        if any(sum(process.cpu_times()[:2]) - start > IDLE_CPU_SECONDS for process, start in before.items()):
            return False
        # On a loaded machine a thread with work may get no CPU, but it is always runnable.
        if not any(map(_has_runnable_thread, processes)):
            samples -= 1
    return True
