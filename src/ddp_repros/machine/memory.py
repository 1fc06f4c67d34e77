"""The host memory and shared memory that a job started from here would have."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from ddp_repros.base.model import Model


class Memory(Model):
    """In bytes."""

    host: int
    limit: int | None
    oom_kills: int
    shared: int | None
    shared_free: int | None


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []


def _cgroups(root: Path) -> Iterator[tuple[Path, bool]]:
    """This process's memory cgroup and those above it, under cgroup v1 or v2; True marks its own."""
    groups: dict[str, PurePosixPath] = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, options = system.split()[0], system.split()[-1].split(",")
        own = groups.get("" if kind == "cgroup2" else "memory")
        if own and (kind == "cgroup2" or (kind == "cgroup" and "memory" in options)):
            # A container mounts only its own part of the tree.
            top, place = mount.split()[3:5]
            below = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
            for folder in (below, *below.parents):
                yield root / place.lstrip("/") / folder, folder == below


def measure(root: Path = Path("/")) -> Memory:
    host, limits, kills = psutil.virtual_memory().total, [], 0
    for folder, is_own in _cgroups(root):
        settings = _lines(folder / "memory.max") + _lines(folder / "memory.limit_in_bytes")
        limits += [int(setting) for setting in settings if setting.isdecimal() and int(setting) < host]
        if is_own:
            events = _lines(folder / "memory.events") + _lines(folder / "memory.oom_control")
            kills += sum(int(event.split()[1]) for event in events if event.startswith("oom_kill "))
    shared = free = None
    with suppress(OSError):
        shared, _, free = shutil.disk_usage(root / "dev/shm")
    return Memory(host=host, limit=min(limits, default=None), oom_kills=kills, shared=shared, shared_free=free)


def size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
