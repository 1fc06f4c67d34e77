"""Print, as one line of JSON, what the installed packages' records say. Imports none of them."""

from __future__ import annotations

import base64
import collections
import csv
import hashlib
import json
import os
import platform
import sys
from importlib import metadata
from typing import Any

from probe import installed  # type: ignore[import-not-found]


def claims() -> dict[str, dict[str, str]]:
    """For each file, the hash that each package recorded when it wrote that file."""
    found: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for distribution in metadata.distributions():
        if not distribution.metadata["Name"]:
            continue
        pin = f"{distribution.metadata['Name']}=={distribution.version}"
        folder = os.path.realpath(str(distribution.locate_file("")))
        # Not `distribution.files`: from Python 3.12 it hides the files that are gone.
        for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
            if len(row) > 1 and row[1] and not row[0].endswith(".pyc"):
                found[os.path.normpath(os.path.join(folder, row[0]))][pin] = row[1]
    return found


def writer(path: str, hashes: dict[str, str]) -> str | None:
    """The package whose copy is on disk."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    actual = "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return next((pin for pin, recorded in hashes.items() if recorded == actual), None)


def describe(paths: list[str], hashes: dict[str, dict[str, str]]) -> dict[str, Any]:
    path = min(paths, key=lambda each: (".so" not in os.path.basename(each), each))
    return {
        "path": path,
        "count": len(paths),
        "owners": sorted(hashes[path]),
        "exists": os.path.exists(path),
        "writer": writer(path, hashes[path]),
    }


def survey() -> dict[str, Any]:
    packages, hashes = installed(), claims()
    contested = collections.defaultdict(list)
    for path, owners in hashes.items():
        if len(set(owners.values())) > 1:
            contested[frozenset(owners)].append(path)
    overlaps = [describe(paths, hashes) for paths in contested.values()]
    nccl = [path for path in hashes if os.path.basename(path) == "libnccl.so.2"][:1]
    return {
        "python": platform.python_version(),
        "packages": packages,
        "torch_requires": (metadata.requires("torch") or []) if "torch" in packages else [],
        "overlaps": overlaps,
        "nccl_file": describe(nccl, hashes) if nccl else None,
    }


if __name__ == "__main__":
    del sys.path[0]
    print("\n" + json.dumps(survey()))
