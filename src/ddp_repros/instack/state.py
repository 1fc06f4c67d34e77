"""Print, as one line of JSON, a digest that changes when the environment does. The arguments are packages."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator


def code_files(package: str) -> Iterator[str]:
    """Wherever the package is imported from, so that an edit to a checkout counts too. Imports nothing."""
    spec = importlib.util.find_spec(package)
    for location in (spec and spec.submodule_search_locations) or ():
        for folder, inner, names in os.walk(location):
            inner[:] = sorted(set(inner) - {"__pycache__", "include"})
            yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".py") or ".so" in name)


def installations() -> Iterator[str]:
    """An installer writes a package's record anew, whatever it changes."""
    for folder in filter(os.path.isdir, sys.path):
        records = (name for name in sorted(os.listdir(folder)) if name.endswith((".dist-info", ".egg-info", ".pth")))
        yield from (os.path.join(folder, name) for name in records)


def state(packages: list[str]) -> str:
    digest = hashlib.sha256(sys.version.encode())
    for path in (*installations(), *(file for package in packages for file in code_files(package))):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            digest.update(ascii((path, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


if __name__ == "__main__":
    del sys.path[0]
    print("\n" + json.dumps({"state": state(sys.argv[1:])}))
