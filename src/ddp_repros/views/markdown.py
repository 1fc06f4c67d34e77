"""Markdown in which outside text stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from urllib.parse import quote

# Code spans are kept. On GitHub a bare @name or #12 would notify a stranger, so those become code too.
_CODE = re.compile(r"(?<!`)`([^`]+)`(?!`)|(?<![\w/&])([@#]\w+(?:[./-]\w+)*)")
_SPECIAL = re.compile(r"[\\`*\[\]<>~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= |$)")


def _escape(text: str) -> str:
    def escaped(found: re.Match[str]) -> str:
        # A full stop starts a list only after a number that stands first.
        return found[0] if found[0] in ".)" and not text[: found.start()].isdigit() else "\\" + found[0]

    return _SPECIAL.sub(escaped, text)


def inline(text: str) -> str:
    """One line, in which only `code` is markup."""
    parts = _CODE.split(" ".join(text.split()))
    written = _escape(parts[0])
    for span, mention, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        # Two spans that touch would read as one longer run of backticks.
        gap = " " if written.endswith("`") else ""
        written += f"{gap}`{span or mention}`{_escape(rest)}"
    return written


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    """A code span on one line."""
    text = " ".join(text.split())
    return f"{_ticks(text, 1)} {text} {_ticks(text, 1)}" if "`" in text else f"`{text or ' '}`"


def fenced(text: str, language: str = "text") -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def prose(text: str) -> str:
    """A docstring's paragraphs; an indented one is code."""
    return blocks(
        fenced(textwrap.dedent(paragraph)) if paragraph.startswith("    ") else inline(paragraph)
        for paragraph in re.split(r"\n\s*\n", text)
    )


def address(url: str) -> str:
    return f"<{quote(url, safe='%/:=&?~#+!$,;@()*')}>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of entries that are Markdown already."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(entry.replace("|", r"\|") for entry in line) + " |" for line in lines)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def blocks(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
