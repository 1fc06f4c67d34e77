"""One rank's threads at one moment, as instack/threads.py gives them, and what that says of the rank."""

import re
from dataclasses import dataclass
from typing import Any

from ddp_repros.launch import frames
from ddp_repros.launch.frames import Frames

# Here torch asks the store again and again, so the thread never sleeps for long.
_POLLING = re.compile(
    r"torch/distributed/(rendezvous\.py:_create_c10d_store|distributed_c10d\.py:_store_based_barrier)$"
)
# Threads of libraries that idle beside a job and never set it going again.
_HOUSEKEEPING = re.compile(
    r"tqdm/_monitor\.py:run$|multiprocessing/queues\.py:_feed$|pin_memory\.py:_pin_memory_loop$"
    r"|compile_worker/|concurrent/futures/process\.py:|multiprocessing/pool\.py:_handle_"
)


@dataclass(frozen=True)
class Wait:
    """The system call in which a thread sleeps."""

    # Its name; or "running"; or "unknown" where the kernel does not say.
    call: str = "unknown"
    # The seconds after which it gives up; None for never.
    timeout: float | None = None
    # How often the thread has gone to sleep.
    sleeps: int = 0
    # The return addresses at the top of its native stack.
    torch_callers: int = 0
    python_callers: int = 0

    @property
    def is_on_a_transfer(self) -> bool:
        """gloo waits for every send and receive under the group's timeout, and an idle worker under none."""
        return self.call == "futex" and self.timeout is not None and self.torch_callers > 0


@dataclass(frozen=True)
class Thread:
    ident: int
    frames: Frames
    wait: Wait
    # The `timeout` argument of its innermost function, if that is one of torch.distributed's.
    own_timeout: float | None = None
    # Whether its code can speak to another rank or end the process. Only a thorough look finds out.
    may_release: bool = False
    # Of the main thread only.
    cpu_seconds: float = 0

    @property
    def is_in_torch(self) -> bool:
        """Whether it was torch's machine code that put it to sleep."""
        if not self.frames or self.frames[0].is_stdlib:
            return False
        return self.wait.torch_callers > (0 if self.frames[0].is_torch else self.wait.python_callers)

    @property
    def is_on_the_store(self) -> bool:
        return self.is_in_torch and self.wait.call in ("poll", "ppoll", "recv")

    @property
    def polls(self) -> bool:
        is_there = bool(self.frames and _POLLING.search(self.frames[0].place))
        return is_there and self.own_timeout is not None and self.wait.call != "unknown"

    @property
    def waits_in_torch(self) -> bool:
        return self.polls or self.is_on_the_store or (self.is_in_torch and self.wait.call == "futex")

    @property
    def is_parked(self) -> bool:
        """Only another thread or process can wake it."""
        return self.wait.call == "futex" and self.wait.timeout is None

    @property
    def is_housekeeping(self) -> bool:
        return any(_HOUSEKEEPING.search(frame.place) for frame in self.frames)


@dataclass(frozen=True)
class Snapshot:
    # The main thread comes first.
    threads: tuple[Thread, ...]
    # Of the threads that run no Python, such as gloo's workers.
    native: tuple[Wait, ...] = ()
    idle_children: frozenset[int] = frozenset()
    # In how many seconds an alarm is due.
    alarm: float | None = None

    @property
    def main(self) -> Thread:
        return self.threads[0]

    @property
    def restless(self) -> list[Thread]:
        """The threads beside the main one that will wake by themselves."""
        others = self.threads[1:]
        return [each for each in others if not (each.waits_in_torch or each.is_parked or each.is_housekeeping)]

    @property
    def outstanding(self) -> list[float | None]:
        """For each operation that waits for another rank, the seconds after which it gives up."""
        found: list[float | None] = [wait.timeout for wait in self.native if wait.is_on_a_transfer]
        for thread in self.threads:
            if thread.polls:
                found.append(thread.own_timeout)
            elif thread.is_on_the_store or (thread.is_in_torch and thread.wait.is_on_a_transfer):
                found.append(thread.wait.timeout)
        return found

    @property
    def _has_blocked_its_workers(self) -> bool:
        """gloo's threads wait, inside callbacks, for collectives that only they could start."""
        in_callbacks = [each for each in self.threads[1:] if each.waits_in_torch and not each.frames[-1].is_stdlib]
        return bool(in_callbacks) and self.main.waits_in_torch and self.main.is_parked and not self.restless

    def is_stuck(self, patience: float) -> bool:
        """Whether only another rank could set it going, unless one waits for longer than `patience` seconds."""
        if any(end is not None and end < patience for end in (*self.outstanding, self.alarm)):
            return False
        if not self.outstanding:
            return self._has_blocked_its_workers
        if not self.main.waits_in_torch:
            return self.main.is_parked and not self.restless
        # A restless thread can also wake a parked one.
        others = (each for each in self.threads[1:] if not (each.waits_in_torch or each.is_housekeeping))
        return not (self.restless and any(each.may_release for each in others))


def parse(answer: dict[str, Any]) -> Snapshot:
    threads = (
        Thread(**each | {"frames": frames.parse(each["frames"]), "wait": Wait(**each["wait"])})
        for each in answer["threads"]
    )
    native = (Wait(**each) for each in answer["native"])
    return Snapshot(tuple(threads), tuple(native), frozenset(answer["idle_children"]), answer["alarm"])
