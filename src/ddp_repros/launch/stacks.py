"""A rank's Python stacks, and whether they show it waiting for its peers."""

import json
import linecache
import re
from dataclasses import dataclass

# Frames whose C++ callee waits for the other ranks. monitored_barrier and rendezvous end by themselves.
_COLLECTIVE = re.compile(
    r"torch/distributed/distributed_c10d\.py:"
    r"(barrier|broadcast|_?all_\w+|_?reduce\w*|gather\w*|scatter\w*|send|recv)$"
    r"|torch/distributed/utils\.py:(_verify_param_shape_across_processes|_sync_params_and_buffers)$"
    r"|torch/nn/parallel/distributed\.py:"
    r"(_distributed_broadcast_coalesced|_pre_forward|forward|_check_global_requires_backward_grad_sync"
    r"|_check_sync_bufs_\w+|_match_\w+|main_hook)$"
    r"|torch/autograd/(__init__\.py:backward|graph\.py:_engine_run_backward)$"
)
_WORK_WAIT = re.compile(r"\.wait\(\)")
# Threads that idle beside a job and never set it going again.
_HOUSEKEEPING = re.compile(
    r"tqdm/_monitor\.py:run$|multiprocessing/queues\.py:_feed$|pin_memory\.py:_pin_memory_loop$"
    r"|compile_worker/|concurrent/futures/process\.py:"
)


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.function}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def is_collective(self) -> bool:
        return bool(_COLLECTIVE.search(self.place) or (_WORK_WAIT.search(self.source) and not self.is_stdlib))

    @property
    def is_stdlib(self) -> bool:
        return bool(re.search(r"/lib(64)?/python3[.\dt]*/(?!(site|dist)-packages/)", self.file))


# Innermost frame first.
Thread = tuple[Frame, ...]


def parse(dump: str) -> list[Thread]:
    """From what instack/rank.py writes. The main thread comes first."""
    return [tuple(Frame(*frame) for frame in thread) for thread in json.loads(dump)]


def waits_for_peers(threads: list[Thread]) -> bool:
    """The main thread is in a collective, and no other thread might yet release it."""

    def harmless(thread: Thread) -> bool:
        idle_pool = thread[0].place.endswith("concurrent/futures/thread.py:_worker")
        return thread[0].is_collective or idle_pool or any(_HOUSEKEEPING.search(frame.place) for frame in thread)

    return bool(threads) and threads[0][0].is_collective and all(map(harmless, threads[1:]))


def show(threads: list[Thread]) -> str:
    """The main thread as a traceback, innermost call last."""
    frames = [frame for frame in (threads[0] if threads else ()) if "ddp_repros/instack/" not in frame.file]
    return "\n".join(
        f'  File "{frame.file}", line {frame.line}, in {frame.function}\n    {frame.source}' for frame in frames[::-1]
    )
