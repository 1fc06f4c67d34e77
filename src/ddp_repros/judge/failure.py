"""Which process failed first, and how."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from ddp_repros.launch.observation import Observation, Rank

# What a rank reports when another has gone.
_NCCL_PEER_LOST = re.compile(r"ncclRemoteError|remote process exited")
PEER_LOST = re.compile(
    rf"Connection (closed|reset) by peer|Read error \[|Broken pipe|Socket closed|{_NCCL_PEER_LOST.pattern}"
)
_SKIP = "skip:"


@dataclass(frozen=True)
class Failure:
    # None for the launcher, and for the process of a script that starts its own ranks.
    rank: int | None
    is_launchers: bool = False
    # One of these three says how it ended.
    exception: str = ""
    signal: str | None = None
    status: int | None = None
    exception_types: Sequence[str] = ()
    traceback: str = ""
    log: str = ""
    # The reason, where the script said that it cannot run on this stack.
    skip: str | None = None

    @property
    def message(self) -> str:
        """What a signature's `message` is searched in."""
        return self.exception or self.log

    @property
    def frames(self) -> str:
        """What its `frame` is searched in. After a fatal signal, the log has them from faulthandler."""
        return self.traceback or self.log

    @property
    def summary(self) -> str:
        last_line = self.log.strip().rpartition("\n")[2]
        if self.is_launchers:
            return f"launcher: {last_line or 'ended without its ranks'}"
        who = "the script" if self.rank is None else f"rank {self.rank}"
        if self.exception:
            # The first line, and the next where a colon leads on to it.
            words = re.sub(r":\s*\n\s*", ": ", self.exception.strip()).splitlines()[0]
            return f"{who}: {words}"
        return f"{who}: {self.signal or f'exit status {self.status}: {last_line}'}"


def signal_name(status: int | None) -> str | None:
    if status is None or status >= 0:
        return None
    return signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"


def _of(process: Rank, rank: int | None) -> Failure:
    return Failure(
        rank,
        exception=process.exception,
        signal=None if process.exception else signal_name(process.status),
        status=process.status,
        exception_types=process.exception_types,
        traceback=process.traceback,
        log=process.log,
        skip=process.exit.removeprefix(_SKIP).strip() if process.exit.startswith(_SKIP) else None,
    )


def _first_failed(ranks: Sequence[Rank]) -> Rank | None:
    """A rank that lost its peer, or that the launcher stopped, is the cause only where there is no other."""
    failed = [rank for rank in ranks if rank.failed_at is not None]

    def was_stopped(rank: Rank) -> bool:
        # A launcher sends SIGTERM only once a rank has exited. Any earlier one came from elsewhere.
        earlier = (other for other in failed if other.exited_at and other.exited_at < (rank.exited_at or 0))
        return rank.status == -signal.SIGTERM and not rank.exception and any(earlier)

    def order(rank: Rank) -> tuple[bool, bool, float | None]:
        # NCCL's watchdog raises nothing: it logs its reason and aborts the process.
        lost_on_nccl = rank.status == -signal.SIGABRT and _NCCL_PEER_LOST.search(rank.log)
        return was_stopped(rank), bool(PEER_LOST.search(rank.exception) or lost_on_nccl), rank.failed_at

    return min(failed, key=order, default=None)


def first_failure(seen: Observation) -> Failure | None:
    first = _first_failed(seen.ranks)
    if seen.parent and seen.parent.failed_at is not None:
        # The parent alone knows of a rank that a signal ended.
        is_told = first and first.exception and "ProcessExitedException" not in seen.parent.exception_types
        return _of(first, first.rank) if first and is_told else _of(seen.parent, None)
    if first and not seen.parent:
        return _of(first, first.rank)
    processes = [seen.parent] if seen.parent else seen.ranks
    if seen.ending == "exit" and (seen.launcher_status or any(each.status != 0 for each in processes)):
        return Failure(None, is_launchers=True, log=seen.launcher_log)
    return None
