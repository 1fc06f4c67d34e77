"""Take out of evidence whatever names a person, a machine or an index."""

import getpass
import re
import socket
from contextlib import suppress

MAX_LINE, MAX_LINES = 700, 24
_ANSI = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_PUBLIC = r"(?:www\.|docs\.|discuss\.)?(?:pytorch\.org/(?:docs|tutorials)|huggingface\.co/docs|github\.com/pytorch)/"
_RULES = [
    (re.compile(rf"\b[a-z][a-z0-9+]{{1,9}}://(?!{_PUBLIC})[^\s'\"`)>]+"), "<address>"),
    # In quotes a path may hold spaces.
    (re.compile(r"""(?<=["'])/[^"'\n]*/(?:site|dist)-packages/"""), ""),
    (re.compile(r"""(?<=["'])/[^"'\n]*/(?=[^"'\n/]*["'])"""), ".../"),
    (re.compile(r"(?<![\w.:/>-])/[^\s'\":]*/(?:site|dist)-packages/"), ""),
    (re.compile(r"(?<![\w./>)\]-])(?<!:(?=//))~?/(?:[^\s'\":/]+/)+"), ".../"),
    (re.compile(r"(?<![\w.=-])(?!127\.)(?:\d{1,3}\.){3}\d{1,3}(?=\]?:\d|<\d)"), "<ip>"),
    (re.compile(r"\b(?:hf_|ghp_|github_pat_|pypi-)[\w-]{20,}"), "<token>"),
]


def redact(text: str) -> str:
    # A file name that is not UTF-8 reaches here as surrogates, which no file or terminal takes.
    text = text.encode(errors="backslashreplace").decode()
    text = _ANSI.sub("", text.replace("\r", "\n"))
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    names = {socket.gethostname(): "<host>", socket.gethostname().split(".")[0]: "<host>"}
    with suppress(KeyError, OSError):
        names[getpass.getuser()] = "<user>"
    for name, replacement in names.items():
        # These two name nobody, and are words of torch's own messages.
        if name not in ("root", "localhost", ""):
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", replacement, text)
    return text


def excerpt(evidence: str) -> str:
    """The first line and the end, redacted."""
    lines = [
        line if len(line) <= MAX_LINE else line[:MAX_LINE] + "..."
        for line in redact(evidence).splitlines()
        if line.strip(" ^~") and not re.match(r"Extension modules:|frame #\d+:|  Binary file ", line)
    ]
    return "\n".join(lines if len(lines) <= MAX_LINES else [lines[0], "  ...", *lines[2 - MAX_LINES :]])
