"""Reading what people wrote, and writing so that a reader never sees half a file."""

import os
from importlib.util import decode_source
from pathlib import Path

from ddp_repros.base.errors import UserError

MAX_SOURCE_BYTES = 1 << 20


def read_source(path: Path) -> str:
    """A script or a matrix, as Python would read it: with any line ends, a BOM, or an encoding that it declares."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise UserError(f"{path}: larger than the limit of 1 MiB")
    try:
        return decode_source(path.read_bytes())
    except (UnicodeDecodeError, SyntaxError) as error:
        raise UserError(f"{path}: not UTF-8 ({error}); save it as UTF-8") from None


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
