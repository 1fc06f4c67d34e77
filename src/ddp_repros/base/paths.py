"""Where the repros, the matrix, the results and the cache are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
PACKAGED = PACKAGE / "data"
INSTACK = PACKAGE / "instack"


def root() -> Path:
    """The project in use: the one named, the one around the working directory, or the installed one."""
    if named := os.environ.get("DDP_REPROS_ROOT"):
        return Path(named).absolute()
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "matrix.yaml").is_file() and (folder / "repros").is_dir():
            return folder
    return PACKAGED if PACKAGED.is_dir() else PACKAGE.parents[1]


def recorded() -> Path:
    return root() / "results" / "recorded"


def runs() -> Path:
    return (Path.cwd() if root() == PACKAGED else root()) / "results" / "runs"


def cache() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("DDP_REPROS_CACHE") or user_cache_path("ddp-repros")).absolute()


def from_here(path: Path) -> Path:
    """For messages: relative to the working directory, if it lies there."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
