"""What the text of a script with no header says of how to run it."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ddp_repros.base.errors import UserError
from ddp_repros.base.model import Model
from ddp_repros.catalogue.header import Requirements

_SPAWNING = {"torch.multiprocessing.spawn", "torch.multiprocessing.start_processes"}
_LAUNCHERS_VARIABLES = {"RANK", "LOCAL_RANK", "WORLD_SIZE"}


class Block(Model, extra="ignore"):
    """Its PEP 723 block."""

    dependencies: Requirements = ()


def _nodes(source: str) -> list[ast.AST]:
    """None of a script that this Python cannot parse. Its stack's may be newer, or will report the fault."""
    with suppress(SyntaxError, ValueError, RecursionError):
        return list(ast.walk(ast.parse(source)))
    return []


def require_python(path: Path, source: str) -> None:
    if path.suffix.lower() != ".py" and not any(
        isinstance(node, ast.Import | ast.ImportFrom) for node in _nodes(source)
    ):
        raise UserError(f"{path}: not a Python script; name the script that it starts, and its arguments after --")


def _called(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.Call]]:
    """Each call, under its name with the imports' aliases undone."""
    imported: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Call):
            first, dot, rest = ast.unparse(node.func).partition(".")
            yield (imported.get(first, first) + dot + rest).replace("spawn.spawn", "spawn"), node


def _variables(nodes: list[ast.AST], context: type[ast.expr_context]) -> set[object]:
    """The launcher's that the script reads, or writes, as in environ["RANK"]."""
    keys = (node.slice for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, context))
    return {key.value for key in keys if isinstance(key, ast.Constant) and key.value in _LAUNCHERS_VARIABLES}


def starts_own_ranks(source: str) -> bool:
    """A script that also needs a launcher's variables is one that can do either."""
    nodes = _nodes(source)
    if _variables(nodes, ast.Load) - _variables(nodes, ast.Store):
        return False
    calls = list(_called(nodes))
    if any(name in _SPAWNING for name, _ in calls):
        return True
    asks_launcher = any(isinstance(node, ast.Constant) and node.value in _LAUNCHERS_VARIABLES for node in nodes)
    groups = (call for name, call in calls if name.endswith("init_process_group"))
    numbers_them = any(keyword.arg == "rank" for call in groups for keyword in call.keywords)
    return numbers_them and not asks_launcher and any(name.endswith(".Process") for name, _ in calls)
