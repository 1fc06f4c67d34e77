"""The `label: got=X right=Y` lines that a script prints."""

import ast
import math
import re
from dataclasses import dataclass
from typing import Any

from simpleeval import EvalWithCompoundTypes, InvalidExpression

_LINE = re.compile(r"(?:(.*): )?got=(.*) right=(.*)")


def close(a: Any, b: Any, rel: float = 1e-4) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(close(x, y, rel) for x, y in zip(a, b, strict=True))
    if isinstance(a, int | float) and isinstance(b, int | float) and float in (type(a), type(b)):
        return math.isclose(a, b, rel_tol=rel, abs_tol=1e-6)
    return bool(a == b)


@dataclass(frozen=True)
class Check:
    rank: int
    line: str
    label: str = ""
    # None for a value that is no Python literal, such as nan.
    values: tuple[Any, Any] | None = None

    @property
    def holds(self) -> bool:
        return self.values is not None and close(*self.values)

    def is_wrong_as(self, expression: str, ranks: int) -> bool:
        if self.values is None:
            return False
        names = {"label": self.label, "got": self.values[0], "right": self.values[1], "rank": self.rank, "ranks": ranks}
        functions = {function.__name__: function for function in (close, abs, len, min, max, sum, sorted)}
        try:
            return bool(EvalWithCompoundTypes(names=names, functions=functions).eval(expression))
        except (InvalidExpression, TypeError, LookupError, ArithmeticError, ValueError):
            return False


def parse(rank: int, line: str) -> Check:
    if found := _LINE.search(line):
        try:
            return Check(rank, line, found[1] or "", (ast.literal_eval(found[2]), ast.literal_eval(found[3].strip())))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            pass
    return Check(rank, line)
