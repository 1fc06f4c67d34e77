"""Words for a person, which stay out of standard output."""

import sys


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
