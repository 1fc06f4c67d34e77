"""The `label: got=X right=Y` lines that a script prints."""

import ast
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from simpleeval import EvalWithCompoundTypes, InvalidExpression

_LINE = re.compile(r"(?:(.*): )?got=(.*) right=(.*)")


def close(a: Any, b: Any, rel: float = 1e-4) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(close(x, y, rel) for x, y in zip(a, b, strict=True))
    if isinstance(a, int | float) and isinstance(b, int | float) and float in (type(a), type(b)):
        # An integer beyond a float's range is close to no float.
        with suppress(OverflowError):
            return math.isclose(a, b, rel_tol=rel, abs_tol=1e-6)
    return bool(a == b)


@dataclass(frozen=True)
class Check:
    rank: int
    line: str
    label: str = ""
    # None for a value that is no Python literal, such as tensor(1.).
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


class _NonFinite(ast.NodeTransformer):
    """Python prints these two floats as names."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(float(node.id)) if node.id in ("nan", "inf") else node


def _value(text: str) -> Any:
    return ast.literal_eval(_NonFinite().visit(ast.parse(text.strip(), mode="eval")))


def parse(rank: int, line: str) -> Check:
    if found := _LINE.search(line):
        try:
            return Check(rank, line, found[1] or "", (_value(found[2]), _value(found[3])))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    return Check(rank, line)
