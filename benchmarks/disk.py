"""Run twenty torch releases from an empty cache within a disk budget: python benchmarks/disk.py"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

from ddp_repros.base import paths
from ddp_repros.catalogue import matrix
from ddp_repros.environments import releases, store

TORCHES, BUDGET = 20, 25 * store.GB


def widened_matrix() -> str:
    """matrix.yaml, and the newest releases that it lacks."""
    known = matrix.load()
    pinned = {stack.pins["torch"] for stack in known.stacks.values()}
    others = [each for each in releases.releases("torch", end=known.newest.pins["torch"]) if each not in pinned]
    file = yaml.load((paths.root() / "matrix.yaml").read_text(), yaml.BaseLoader)
    for version in others[::-1][: max(0, TORCHES - len(pinned))]:
        file["stacks"][f"torch-{version}"] = file["stacks"][known.newest.name] | {"torch": version}
    return yaml.safe_dump(file, sort_keys=False)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "matrix.yaml").write_text(widened_matrix())
        shutil.copytree(paths.root() / "repros", root / "repros")
        shutil.copytree(paths.recorded(), root / "results" / "recorded")
        settings = {"ROOT": folder, "CACHE": str(root / "cache"), "DISK_BUDGET": f"{BUDGET}B"}
        variables = os.environ | {f"DDP_REPROS_{key}": value for key, value in settings.items()}
        command = [sys.executable, "-m", "ddp_repros", "run", "DDP002", "--group", "all", "--json"]
        # The file system's own count misses nothing, so nothing else may write to it meanwhile.
        before = peak = shutil.disk_usage(root).used
        started = time.monotonic()
        with (root / "cells.json").open("w") as out, subprocess.Popen(command, env=variables, stdout=out) as process:
            while process.poll() is None:
                peak = max(peak, shutil.disk_usage(root).used)
                time.sleep(0.2)
        seconds = time.monotonic() - started
        cells = json.loads((root / "cells.json").read_text())
    torches = {cell["versions"]["torch"] for cell in cells if cell["outcome"] in ("pass", "fail")}
    print(f"{len(torches)} torch releases in {len({cell['stack'] for cell in cells})} stacks, {seconds:.0f} s")
    print(f"outcomes: {dict(Counter(cell['outcome'] for cell in cells))}")
    print(f"peak: {(peak - before) / store.GB:.1f} GB of {BUDGET / store.GB:.0f} GB")
    return int(bool(process.returncode) or len(torches) < TORCHES or peak - before > BUDGET)


if __name__ == "__main__":
    sys.exit(main())
