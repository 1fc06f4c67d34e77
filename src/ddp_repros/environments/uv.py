"""Calls to uv, with the user's index settings and a cache of our own."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from platformdirs import site_config_path, user_config_path
from uv import find_uv_bin

from ddp_repros import paths
from ddp_repros.matrix import Stack

_INDEX_VARIABLE = re.compile(r"UV_(TORCH_BACKEND|DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS)")
# These would make a stack something other than what the matrix says, or put it somewhere else.
_IGNORED = re.compile(r"UV_(PYTHON|SYSTEM_PYTHON|CONSTRAINT|OVERRIDE|EXCLUDE.*|RESOLUTION|NO_CACHE)|VIRTUAL_ENV")


class BuildError(Exception):
    """A stack cannot be had; the text is the reason."""


def call(*arguments: str | Path, stdin: str = "", lock: int | None = None) -> str:
    """uv inherits `lock`, so that it stays held if the harness is killed while uv is still writing."""
    cache = paths.cache()
    cache.mkdir(parents=True, exist_ok=True)
    variables = {key: value for key, value in os.environ.items() if not _IGNORED.fullmatch(key)}
    # A cache of our own can be evicted from; hard links from it let stacks share files.
    variables |= {"UV_CACHE_DIR": str(cache / "uv"), "UV_LINK_MODE": "hardlink"}
    done = subprocess.run(
        [find_uv_bin(), "--quiet", "--color=never", *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=variables,
        cwd=cache,
        pass_fds=() if lock is None else (lock,),
    )
    if done.returncode:
        raise BuildError("uv: " + " ".join(done.stderr.split()))
    return done.stdout


def settings() -> list[str]:
    """The user's settings that decide which wheels a requirement means."""
    files = [
        Path(os.environ.get("UV_CONFIG_FILE") or user_config_path("uv") / "uv.toml"),
        site_config_path("uv") / "uv.toml",
        Path("/etc/uv/uv.toml"),
    ]
    variables = sorted(f"{key}={value}" for key, value in os.environ.items() if _INDEX_VARIABLE.fullmatch(key))
    return variables + [file.read_text() for file in files if file.is_file()]


def options(stack: Stack) -> list[str]:
    if not stack.date:
        return list(stack.uv_options)
    # torch is pinned exactly, and an index of its other builds need not give upload dates.
    return [f"--exclude-newer={stack.date}T00:00:00Z", "--exclude-newer-package=torch=false", *stack.uv_options]


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def resolve(requirements: Iterable[str], python: str, flags: Sequence[str], prefer: Iterable[str] = ()) -> list[str]:
    """Every package that the requirements bring, pinned, staying at the `prefer` pins wherever that is possible."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "pins.txt")
        output.write_text("\n".join(prefer))
        command = ["pip", "compile", "-", "--no-header", "--no-annotate", f"--python-version={python}", *flags]
        call(*command, "--output-file", output, stdin="\n".join(requirements))
        return [line for line in output.read_text().splitlines() if line and not line.startswith(("#", "-"))]
