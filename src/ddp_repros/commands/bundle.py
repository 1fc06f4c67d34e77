"""`bundle`: the harness as a folder of wheels, for a machine with no network."""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.base.words import count
from ddp_repros.environments import uv

# They build and front stacks, which a machine with no network cannot have. uv alone is half of the size.
_LEFT_OUT = {"nox", "pip", "uv"}
_STARTER = "run.py"


def _require_free(folder: Path) -> None:
    """An earlier bundle is replaced, and nothing else is."""
    present = list(folder.iterdir()) if folder.exists() else []
    is_bundle = any(folder.glob("ddp_repros-*.whl"))
    if present and not (is_bundle and all(path.suffix == ".whl" or path.name == _STARTER for path in present)):
        raise UserError(f"{folder} holds other files than a bundle's; name a new or an empty folder")


def _download(pins: list[str], python: str, arch: str, folder: Path) -> None:
    """With pip, since uv cannot save a wheel."""
    platforms = [f"--platform={tag}_{arch}" for tag in ("manylinux2014", "manylinux2010", "manylinux_2_28")]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, "--dest", folder, *pins],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise UserError("pip: " + " ".join(done.stderr.splitlines()[-2:]))


def _fill(folder: Path, project: Path, python: str, arch: str) -> None:
    wanted = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    needed = [requirement for requirement in wanted if uv.name_of(requirement) not in _LEFT_OUT]
    try:
        pins = uv.resolve(needed, python, [f"--python-platform={arch}-manylinux_2_28", "--only-binary=:all:"])
        uv.call("build", "--wheel", "--no-create-gitignore", "--out-dir", folder, project)
    except uv.BuildError as error:
        raise UserError(str(error)) from None
    _download(pins, python, arch, folder)
    starter = (paths.INSTACK / "offline.py").read_text(encoding="utf-8")
    (folder / _STARTER).write_text(starter.replace('MADE_FOR = ""', f'MADE_FOR = "Python {python} on {arch}"'))


def main(folder: Path, python_version: str, arch: str) -> None:
    found = re.fullmatch(r"(3\.(\d+))(\.\d+)?", python_version.strip())
    if not found or int(found[2]) < 11:
        raise UserError(f"--python-version {python_version}: the harness needs 3.11 or later, written as in 3.12")
    if not (paths.root() / "src" / "ddp_repros").is_dir():
        raise UserError("`bundle` packs a checkout's repros and record: run it in one")
    _require_free(folder)
    # Made aside, so that a failed download leaves an earlier bundle as it was.
    with tempfile.TemporaryDirectory() as temporary:
        _fill(Path(temporary), paths.root(), found[1], arch)
        for old in folder.glob("*.whl"):
            old.unlink()
        folder.mkdir(parents=True, exist_ok=True)
        for file in Path(temporary).iterdir():
            shutil.copyfile(file, folder / file.name)
    wheels = list(folder.glob("*.whl"))
    megabytes = sum(wheel.stat().st_size for wheel in wheels) / 1e6
    print(f"{count(len(wheels), 'wheel')}, {megabytes:.0f} MB. Copy the folder over, and with the Python to test run:")
    print(f"  python {paths.from_here(folder / _STARTER)} --device cuda")
