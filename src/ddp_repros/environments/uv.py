"""Calls to uv, with the user's index settings and a cache of our own."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from platformdirs import site_config_path, user_config_path

from ddp_repros.base import paths
from ddp_repros.base.lifetime import dying_with_us, scratch_folder
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import pip_settings

_INDEX_VARIABLE = re.compile(r"UV_(TORCH_BACKEND|DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS)")
_INDEX_KEY = re.compile(r"(?m)^\s*(\[\[index\]\]|(pip\.)?(index|(extra-)?index-url|no-index|find-links)\s*=)")
# These would make a stack something other than what the matrix says, or put it somewhere else.
_IGNORED = re.compile(r"UV_(PYTHON|SYSTEM_PYTHON|CONSTRAINT|OVERRIDE|EXCLUDE.*|RESOLUTION|NO_CACHE)|VIRTUAL_ENV")


class BuildError(Exception):
    """A stack cannot be had; the text is the reason."""


def _program() -> str:
    try:
        from uv import find_uv_bin
    except ModuleNotFoundError:
        raise BuildError("this copy of ddp-repros has no uv, and runs only with --python") from None
    return str(find_uv_bin())


def call(*arguments: str | Path, stdin: str = "", lock: int | None = None) -> str:
    """uv inherits `lock`, so that it stays held until uv has followed a killed harness."""
    cache = paths.cache()
    cache.mkdir(parents=True, exist_ok=True)
    variables = _from_pip() | {key: value for key, value in os.environ.items() if not _IGNORED.fullmatch(key)}
    if variables.pop(pip_settings.NO_INDEX, None) and arguments[0] == "pip" and arguments[1] != "uninstall":
        arguments = (*arguments, "--no-index")
    # A cache of our own can be evicted from; hard links from it let stacks share files.
    variables |= {"UV_CACHE_DIR": str(cache / "uv"), "UV_LINK_MODE": "hardlink"}
    done = subprocess.run(
        [_program(), "--quiet", "--color=never", *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=variables,
        cwd=cache,
        pass_fds=() if lock is None else (lock,),
        preexec_fn=dying_with_us(),
    )
    if done.returncode:
        raise BuildError("uv: " + " ".join(done.stderr.split()))
    return done.stdout


def _own_variables() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if _INDEX_VARIABLE.fullmatch(key)}


def _own_files() -> list[str]:
    files = [
        Path(os.environ.get("UV_CONFIG_FILE") or user_config_path("uv") / "uv.toml"),
        site_config_path("uv") / "uv.toml",
        Path("/etc/uv/uv.toml"),
    ]
    return [file.read_text() for file in files if file.is_file()]


def _from_pip() -> dict[str, str]:
    names_an_index = _own_variables().keys() - {"UV_TORCH_BACKEND"} or any(map(_INDEX_KEY.search, _own_files()))
    return {} if names_an_index else pip_settings.for_uv()


def settings() -> list[str]:
    """The user's settings that decide which wheels a requirement means."""
    return sorted(f"{key}={value}" for key, value in (_from_pip() | _own_variables()).items()) + _own_files()


def options(stack: Stack) -> list[str]:
    if not stack.date:
        return list(stack.uv_options)
    # Both are pinned exactly, and come from an index with no upload dates under UV_TORCH_BACKEND.
    undated = ["torch", "triton"]
    # A user's script may need a release from after the stack's day.
    undated += map(name_of, stack.extras)
    exempt = [f"--exclude-newer-package={name}=false" for name in undated]
    return [f"--exclude-newer={stack.date}T00:00:00Z", *exempt, *stack.uv_options]


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def resolve(requirements: Iterable[str], python: str, flags: Sequence[str], prefer: Iterable[str] = ()) -> list[str]:
    """Every package that the requirements bring, pinned, staying at the `prefer` pins wherever that is possible."""
    with scratch_folder() as folder:
        output = folder / "pins.txt"
        output.write_text("\n".join(prefer))
        command = ["pip", "compile", "-", "--no-header", "--no-annotate", f"--python-version={python}", *flags]
        call(*command, "--output-file", output, stdin="\n".join(requirements))
        return [line for line in output.read_text().splitlines() if line and not line.startswith(("#", "-"))]
