"""Which releases exist. uv is asked, so that its index settings, credentials and yanked releases all apply."""

import re
import sys
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from ddp_repros.environments import uv

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# uv finds no solution in these cases too, and adds a hint. The index has then said nothing of its releases.
_UNANSWERED = re.compile(r"401 Unauthorized|403 Forbidden|the network was disabled|no additional package locations")


def best(requirement: str, python: str = _PYTHON, flags: Sequence[str] = ()) -> str | None:
    """The version that the requirement means, with no local label, or None if there is none."""
    try:
        (pin,) = uv.resolve([requirement], python, ["--no-deps", "--only-binary=:all:", *flags])
    except uv.BuildError as error:
        if "No solution found" in str(error) and not _UNANSWERED.search(str(error)):
            return None
        raise
    return Version(next(iter(Requirement(pin).specifier)).version).public


def releases(package: str, python: str = _PYTHON, start: str | None = None, end: str | None = None) -> list[str]:
    """The final releases from `start` to `end` that have a wheel for this machine, oldest first."""
    found: list[str] = []
    bound = f"<={end}" if end else ">=0"
    while version := best(f"{package}>={start or 0},{bound}", python, ["--prerelease=disallow"]):
        found.append(version)
        bound = f"<{version}"
    return found[::-1]


def nearest(package: str, version: str, python: str = _PYTHON, flags: Sequence[str] = ()) -> list[str]:
    below = best(f"{package}<{Version(version).public}", python, flags)
    above = best(f"{package}>{Version(version).public}", python, [*flags, "--resolution=lowest"])
    return [each for each in (below, above) if each]
