"""Text that stays text in Markdown."""

import re


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    """A code span on one line."""
    text = " ".join(text.split())
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text or ' '}`"


def prose(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~@#])", r"\\\1", " ".join(text.split()))
