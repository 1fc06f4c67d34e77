"""The `label: got=X right=Y` lines that a script prints, judged one by one as they stream by."""

import ast
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from simpleeval import EvalWithCompoundTypes, InvalidExpression

MAX_LINE_BYTES = 64 << 20
# Python's own parser takes some hundred bytes of memory for each byte, so beyond this a value must be numbers.
MAX_LITERAL = 2 << 20
# For the evidence: so many checks of each sort from each rank, and so many characters of each.
KEPT, KEPT_CHARACTERS = 100, 2000
# Of a long line with no check so far, this much may still become a label.
_LABEL_BYTES = 4 << 10
_NUMBERS = re.compile(r"[-+\d.e, \[\]naif]*")
_LINE_END = re.compile(rb"[\r\n]")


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
    # None where the ranks share one output.
    rank: int | None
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
    if _NUMBERS.fullmatch(text):
        # Far quicker than Python's parser, and in a fraction of the memory.
        with suppress(ValueError):
            return json.loads(text.replace("nan", "NaN").replace("inf", "Infinity"))
    if len(text) > MAX_LITERAL:
        raise ValueError("too long for Python's parser")
    return ast.literal_eval(_NonFinite().visit(ast.parse(text.strip(), mode="eval")))


def parse(rank: int | None, line: str) -> Check:
    before, _, values = line.partition("got=")
    got, _, right = values.rpartition(" right=")
    label = before.removesuffix(": ") if before.endswith(": ") else ""
    try:
        return Check(rank, line[:KEPT_CHARACTERS], label, (_value(got), _value(right)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return Check(rank, line[:KEPT_CHARACTERS])


class Tally:
    """All the checks of one launch, in bounded memory. `expressions` are the `wrong` ones that will be asked about."""

    def __init__(self, ranks: int, expressions: Iterable[str] = ()) -> None:
        self._ranks = ranks
        # Those that every check which does not hold has satisfied so far.
        self._satisfied = set(expressions)
        self._lines: dict[int | None, bytearray] = defaultdict(bytearray)
        self._kept: dict[str, dict[int | None, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))

    def feed(self, rank: int | None, chunk: bytes) -> None:
        first, *others = _LINE_END.split(chunk)
        line = self._lines[rank]
        line += first
        if others:
            for whole in (line, *others[:-1]):
                if b"got=" in whole and b" right=" in whole:
                    self._take(parse(rank, whole.decode(errors="replace")))
            line[:] = others[-1]
        elif len(line) > _LABEL_BYTES:
            del line[: max(0, (line.find(b"got=") + 1 or len(line)) - _LABEL_BYTES)]
        if len(line) > MAX_LINE_BYTES:
            self._take(Check(rank, f"over the limit of 64 MiB: {line[:KEPT_CHARACTERS].decode(errors='replace')}"))
            line.clear()

    def _take(self, check: Check) -> None:
        sort = "holding" if check.holds else "wrong" if check.values else "unreadable"
        if sort != "holding":
            self._satisfied = {each for each in self._satisfied if check.is_wrong_as(each, self._ranks)}
        kept = self._kept[sort][check.rank]
        if len(kept) < KEPT:
            kept[check.line] = None

    def _listed(self, sort: str) -> list[str]:
        by_rank = sorted(self._kept[sort].items(), key=lambda item: item[0] or 0)
        return [line if rank is None else f"rank {rank}: {line}" for rank, lines in by_rank for line in lines]

    @property
    def holding(self) -> list[str]:
        return self._listed("holding")

    @property
    def wrong(self) -> list[str]:
        return self._listed("wrong")

    @property
    def unreadable(self) -> list[str]:
        return self._listed("unreadable")

    def is_wrong_as(self, expression: str) -> bool:
        """Whether there are checks that do not hold, and each of them satisfies this."""
        return bool(self.wrong) and expression in self._satisfied
