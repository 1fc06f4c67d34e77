"""One launch, from start to end."""

import json
import os
import select
import socket
import tempfile
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ddp_repros.launch import hang, stacks
from ddp_repros.launch.capture import Capture
from ddp_repros.launch.observation import Launch, Node, Observation, Rank
from ddp_repros.launch.torchrun import ADDRESS, Torchrun
from ddp_repros.launch.warm import Servers, Warm

# How long a rank that has raised may take to exit, before its exception is taken as its end.
_EXIT_LIMIT = 30


def _events(folder: Path, rank: int) -> dict[str, Any]:
    """A rank's last attempt: torchrun may restart it."""
    path, seen = folder / f"{rank}.events", dict[str, Any]()
    for line in path.read_text().split("\n")[:-1] if path.exists() else ():
        event = json.loads(line)
        if "pid" in event:
            seen = {}
        elif event.get("status") or "exception" in event or "exit" in event:
            seen.setdefault("failed_at", event["time"])
        seen |= event
    return seen


def _live(folder: Path, ranks: int) -> dict[int, int]:
    events = [_events(folder, rank) for rank in range(ranks)]
    if not all(events):
        return {}
    return {rank: seen["pid"] for rank, seen in enumerate(events) if "pid" in seen and "status" not in seen}


def _is_stuck_exiting(folder: Path, ranks: int) -> bool:
    events = (_events(folder, rank) for rank in range(ranks))
    return any("exception" in seen and time.monotonic() - seen["failed_at"] > _EXIT_LIMIT for seen in events)


def _reserve_port() -> socket.socket:
    """Bound but not listening: the kernel hands the port to nobody else, and the store can still take it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((ADDRESS, 0))
    return holder


def _pump(launcher: Torchrun | Warm, captures: list[Capture], seconds: float) -> None:
    """Collect output for this long, or until the launcher ends."""
    readers = {capture.descriptor: capture for capture in captures}
    poller, ends = select.poll(), set(launcher.descriptors)
    for descriptor in [*readers, *ends]:
        poller.register(descriptor, select.POLLIN)
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        ready = [descriptor for descriptor, _ in poller.poll(left * 1000)]
        for descriptor in readers.keys() & ready:
            readers[descriptor].read()
        if ends.intersection(ready):
            return


def _attend(
    launch: Launch, folder: Path, launcher: Torchrun | Warm, captures: list[Capture]
) -> tuple[Literal["exit", "hang", "timeout"], dict[int, str]]:
    def advance(ticks: Generator[None, None, Any]) -> Any:
        _pump(launcher, captures, hang.TICK)
        try:
            return next(ticks)
        except StopIteration as stop:
            return stop.value

    watch = hang.Watch(folder, lambda: _live(folder, launch.ranks), lambda: "\n".join(each.end for each in captures))
    proof = watch.nccl() if launch.backend == "nccl" else watch.gloo()
    deadline = time.monotonic() + launch.timeout
    while time.monotonic() < deadline:
        # Asked first, so that the proof gets to see all that was printed before the end.
        ended = launcher.poll() is not None
        if proven := advance(proof):
            return "hang", proven
        if ended or _is_stuck_exiting(folder, launch.ranks):
            return "exit", {}
    dump = watch.dump()
    while (last := advance(dump)) is None:
        pass
    return "timeout", {rank: stacks.show(threads) for rank, threads in last.items()}


def _set_up(launch: Launch, number: int, folder: Path) -> Node:
    """The node, with its folders made."""
    node, own = launch.nodes[number], folder / f"n{number}"
    cwd = node.cwd or own / "cwd"
    cwd.mkdir(parents=True, exist_ok=True)
    if not launch.private_tmp:
        return replace(node, cwd=cwd)
    (own / "tmp").mkdir(parents=True)
    return replace(node, cwd=cwd, variables={"TMPDIR": str(own / "tmp")} | node.variables)


def _logs(launch: Launch) -> dict[str, str]:
    """The name of each FIFO, and of its log: the ranks', then the launchers'."""
    names = {f"{rank}.out": f"rank{rank}.log" for rank in range(launch.ranks)}
    agents = 1 if launch.launcher == "warm" else len(launch.nodes)
    return names | {f"launcher{number}.out": f"launcher{number or ''}.log" for number in range(agents)}


def observe(launch: Launch, servers: Servers, scratch: Path) -> Observation:
    try:
        return _observe(launch, servers, scratch)
    except ConnectionError as error:
        # The warm server died, as it does if an import crashes.
        return Observation((), launcher_status=1, launcher_log=str(error))


def _observe(launch: Launch, servers: Servers, scratch: Path) -> Observation:
    launch.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch, prefix="", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        (folder / "script").write_text(str(launch.script.absolute()))
        nodes = [_set_up(launch, number, folder) for number in range(len(launch.nodes))]
        for fifo in ("lifeline", *(f"{rank}.ask" for rank in range(launch.ranks))):
            os.mkfifo(folder / fifo)
        with ExitStack() as cleanup:
            captures = [
                cleanup.enter_context(closing(Capture(folder / fifo, launch.logs / log)))
                for fifo, log in _logs(launch).items()
            ]
            start = (launch, nodes, folder, cleanup.enter_context(_reserve_port()).getsockname()[1])
            # However this block is left, a killed harness included, the lifeline closes and the ranks are killed.
            with open(folder / "lifeline", "r+b", buffering=0):
                launcher = Warm(servers.connect(launch), *start) if launch.launcher == "warm" else Torchrun(*start)
                cleanup.callback(launcher.close)
                ending, where = _attend(launch, folder, launcher, captures)
                status = launcher.poll()
                events = [_events(folder, rank) for rank in range(launch.ranks)]
    for rank, stack in where.items():
        (launch.logs / f"rank{rank}.stack").write_text(stack + "\n", encoding="utf-8", errors="backslashreplace")
    known = {"status", "failed_at", "exception", "traceback", "exit", "backend"}
    return Observation(
        ranks=tuple(
            Rank(rank, log=capture.end, checks=tuple(capture.checks), **{key: seen[key] for key in known & set(seen)})
            for rank, (seen, capture) in enumerate(zip(events, captures, strict=False))
        ),
        ending=ending,
        launcher_status=status,
        launcher_log=captures[launch.ranks + launcher.failed_node].end,
        stacks=where,
        too_many_checks=any(capture.overflowed for capture in captures),
    )
