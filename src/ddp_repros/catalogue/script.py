"""A script's text and its PEP 723 block. Standard library only, so that `list` starts at once."""

import ast
import inspect
import io
import re
import tokenize
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError

Kind = Literal["error", "crash", "hang", "silent"]
KINDS: tuple[Kind, ...] = get_args(Kind)
TABLE = re.compile(r"(?im)^#\s*\[+tool\.ddp[-_]?repros?\b")
_BLOCK = re.compile(r"(?m)^# /// script[ \t]*\n((?:(?:#.*|[ \t]*)\n)*?)# ///[ \t]*$")


def catalogue_files() -> list[Path]:
    folder = paths.root() / "repros"
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder")
    return sorted(folder.glob("*.py"))


def slug(path: Path) -> str:
    return re.sub(r"(?i)^ddp\d+_", "", path.stem).replace("_", "-")


def docstring(source: str) -> str:
    """Without parsing the code that follows it."""
    with suppress(tokenize.TokenError, SyntaxError, ValueError):
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        first = next(token for token in tokens if token.type not in (tokenize.COMMENT, tokenize.NL))
        if first.type == tokenize.STRING and isinstance(text := ast.literal_eval(first.string), str):
            return inspect.cleandoc(text)
    return ""


def title(path: Path, source: str) -> str:
    return (docstring(source) or slug(path)).splitlines()[0].rstrip(".")


def without_block(source: str) -> str:
    return _BLOCK.sub("", source, count=1)


def block(path: Path, source: str) -> dict[str, Any]:
    """The PEP 723 block, which is empty if there is none."""
    if not (found := _BLOCK.search(source)):
        return {}
    # The padding makes TOML's line numbers the file's.
    padding = "\n" * source.count("\n", 0, found.start(1))
    try:
        return tomllib.loads(padding + re.sub(r"(?m)^# ?", "", found[1]))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: bad header: {error}") from None


def metadata(path: Path, source: str) -> dict[str, Any] | None:
    """The PEP 723 block of a script that has a `[tool.ddp-repros]` table; None for any other script."""
    if not TABLE.search(source):
        return None
    if not _BLOCK.search(source):
        raise UserError(f"{path}: [tool.ddp-repros] must stand in comment lines between '# /// script' and '# ///'")
    data = block(path, source)
    if not isinstance(data.get("tool"), dict) or "ddp-repros" not in data["tool"]:
        raise UserError(f"{path}: the block has no table spelt [tool.ddp-repros]")
    return data
