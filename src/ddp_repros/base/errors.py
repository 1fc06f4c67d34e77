"""The one error type for a user's mistakes."""

from collections.abc import Iterable


class UserError(Exception):
    """A wrong call or input: printed once, with no traceback, and exit status 2."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    from difflib import get_close_matches

    known = list(known)
    close = get_close_matches(name, known, n=3)
    hint = f"did you mean {' or '.join(close)}?" if close else f"known: {', '.join(known[:30]) or 'none'}"
    return UserError(f"unknown {what} {name!r}; {hint}")


def explain(error: UserError | OSError) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
