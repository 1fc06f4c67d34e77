"""Retake docs/matrix.png from the record: `python -m ddp_repros.views.picture`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError, explain
from ddp_repros.catalogue import matrix
from ddp_repros.catalogue.repro import catalogue
from ddp_repros.views.site import write_site

OFFLINE = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")


def take(picture: Path) -> None:
    if not (chromium := shutil.which("chromium")):
        raise UserError("chromium is not on PATH; on Debian, install the package of that name")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        write_site(folder, catalogue(), list(matrix.load().stacks.values()))
        flags = ["--headless", "--disable-gpu", "--no-first-run", "--hide-scrollbars", "--window-size=1400,1000"]
        # Chromium refuses to start as root with its sandbox on.
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        flags += [f"--user-data-dir={folder / 'profile'}", f"--screenshot={folder / 'shot.png'}"]
        command = [chromium, *OFFLINE, *flags, (folder / "index.html").as_uri()]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=300)
        if not (folder / "shot.png").exists():
            raise UserError(f"chromium took no picture: {done.stderr.strip()[-500:]}")
        picture.parent.mkdir(exist_ok=True)
        shutil.copyfile(folder / "shot.png", picture)


if __name__ == "__main__":
    try:
        take(paths.root() / "docs" / "matrix.png")
    except (UserError, OSError) as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        sys.exit(2)
