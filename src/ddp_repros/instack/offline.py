"""Run the repros on this Python, with no network: python run.py --device cuda

The options are those of `ddp-repros run`. The wheels beside this file are unpacked into a cache, and nothing is
installed into the environment under test. The cells are added to ddp-repros-cells.json, for `ddp-repros merge`.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

# `ddp-repros bundle` fills this in.
MADE_FOR = ""
RESULTS = "ddp-repros-cells.json"


def cache() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ddp-repros")
    return Path(os.environ.get("DDP_REPROS_CACHE") or usual).absolute()


def unpack(wheels: list[Path], home: Path) -> None:
    """Made aside and then renamed, so that two jobs can start at once."""
    home.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=home.parent))
    try:
        venv.create(partial, symlinks=True)
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(next(partial.glob("lib/python*/site-packages")))
        try:
            partial.rename(home)
        except OSError:
            if not home.exists():
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def harness(folder: Path) -> Path:
    """The interpreter of an environment that holds these wheels and nothing else."""
    wheels = sorted(folder.glob("*.whl"))
    if not any(wheel.name.startswith("ddp_repros-") for wheel in wheels):
        sys.exit(f"error: {folder} has no ddp_repros wheel; copy the whole folder that `ddp-repros bundle` made")
    digest = hashlib.sha256(os.fsencode(os.path.realpath(sys.executable)))
    for wheel in wheels:
        digest.update(wheel.read_bytes())
    home = cache() / "bundles" / digest.hexdigest()[:12]
    if not home.exists():
        unpack(wheels, home)
    return home / "bin" / "python"


def main() -> None:
    running = f"Python {sys.version_info[0]}.{sys.version_info[1]} on {platform.machine()}"
    if running != MADE_FOR:
        sys.exit(f"error: these wheels are for {MADE_FOR}, and this is {running}; see `ddp-repros bundle --help`")
    try:
        python = harness(Path(__file__).absolute().parent)
    except zipfile.BadZipFile:
        sys.exit("error: a wheel of this folder is damaged; copy the folder again")
    except OSError as error:
        sys.exit(f"error: {error}; DDP_REPROS_CACHE can name another folder to unpack into")
    # The bundle's own repros and record are used, even inside some checkout.
    os.environ["DDP_REPROS_ROOT"] = str(next(python.parents[1].glob("lib/python*/site-packages/ddp_repros/data")))
    # An option that the user gives comes later, and so wins.
    options = [f"--python={sys.executable}", f"--out={RESULTS}", *sys.argv[1:]]
    os.execv(python, [str(python), "-m", "ddp_repros", "run", *options])


if __name__ == "__main__":
    main()
