"""What is amiss with a repro, as far as its text and its record show. Nothing is run."""

import ast
import re
import sys
from collections.abc import Iterator

from packaging.requirements import Requirement

from ddp_repros.catalogue import matrix
from ddp_repros.catalogue.header import Header
from ddp_repros.catalogue.packages import PACKAGES
from ddp_repros.catalogue.repro import Repro
from ddp_repros.results import record
from ddp_repros.results.staleness import why_stale

# The libraries bring these with them.
_BROUGHT = ("numpy", "psutil", "tokenizers", "safetensors")
_GPU_BY_RANK = re.compile(r"(set_device\(|device\('cuda', )(rank\b|int\(os\.environ\['RANK'\]|dist\.get_rank)")
_GPUS_FOR_ALL = re.compile(r"(gpus|device_count\(\)) [<>=!]=? (ranks\b|int\(os\.environ\['WORLD_SIZE'\])")


def _pins(repro: Repro) -> dict[str, str]:
    wanted = map(Requirement, repro.metadata.get("dependencies", ()))
    exact = ((each.name, pin.version) for each in wanted for pin in each.specifier if pin.operator == "==")
    return {name: version for name, version in exact if name in PACKAGES}


def _of_description(repro: Repro, header: Header) -> Iterator[str]:
    if not repro.path.name.startswith(f"{header.id.lower()}_"):
        yield f"the file's name must start with {header.id.lower()}_"
    for heading in ("Symptom", "Cause", "Fix"):
        if not repro.sections.get(heading):
            yield f"the docstring needs a paragraph that starts with `{heading}:`"
    if todos := [str(number) for number, line in enumerate(repro.source.splitlines(), 1) if "TODO" in line]:
        yield f"TODO is left on line {', '.join(todos)}"
    if not any(fix.helps for fix in header.fixes.values()):
        yield "the header needs a fix that helps, which is run as the control"
    date = repro.metadata["tool"].get("uv", {}).get("exclude-newer")
    if not (repro.metadata.get("requires-python") and date and "torch" in _pins(repro)):
        yield "pin a stack on which it fails: requires-python, torch== in dependencies, and exclude-newer in [tool.uv]"
    field = {"silent": "wrong", "hang": "hang"}.get(header.kind)
    if field and not any(getattr(each, field) for each in header.signature):
        yield f"a repro of kind {header.kind} needs a signature with `{field}`"


def _of_imports(repro: Repro, tree: ast.Module) -> Iterator[str]:
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "." for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    # trl cannot be installed without datasets.
    usable = {*sys.stdlib_module_names, *_BROUGHT, *repro.libraries, *(["datasets"] if "trl" in repro.packages else [])}
    for name in sorted({each.split(".")[0] or "." for each in imported} - usable):
        if name in PACKAGES:
            yield f"it imports {name}: add that to `packages` in `needs`"
        else:
            yield f"it imports {name}, which the stacks do not have: a repro stands alone"


def _of_code(repro: Repro, header: Header) -> Iterator[str]:
    try:
        tree = ast.parse(repro.source, feature_version=(3, 8))
    except SyntaxError as error:
        yield f"line {error.lineno} is not Python 3.8: {error.msg}"
        return
    yield from _of_imports(repro, tree)
    code = ast.unparse(ast.Module(tree.body[bool(ast.get_docstring(tree)) :], []))
    if not ("got=" in code and "right=" in code):
        yield "it prints no check, such as `gradient: got=1.0 right=1.5`, so a fix could not pass"
    for name, fix in header.fixes.items():
        if not fix.reinstall and not ("--fix" in code and name in code):
            yield f"the script does not take `--fix {name}`"
    if "__version__" in code:
        yield "it reads __version__: bridge an API difference by hasattr or inspect.signature"
    if _GPU_BY_RANK.search(code):
        yield "take the GPU from LOCAL_RANK: the global rank is wrong on a second node"
    if _GPUS_FOR_ALL.search(code):
        yield "compare the GPU count with LOCAL_WORLD_SIZE: the world's size is wrong on a second node"


def _of_record(repro: Repro) -> Iterator[str]:
    """A contributor records the pinned stack and the newest. The others may read "not run"."""
    known, command = matrix.load(), f"ddp-repros run {repro.id} --record"
    stale = {cell.stack: why for cell in record.stored(repro.id) if (why := why_stale(cell, repro, known.stacks))}
    if stale:
        reason = next(iter(stale.values()))
        yield f"its cells on {', '.join(stale)} are stale ({reason}): record them again, or delete them"
    if repro.needs.device == "cuda":
        return
    cells = [cell for cell in record.current(repro) if cell.stack in known.stacks and cell.device == "cpu"]
    if {cell.fix for cell in cells if cell.stack == known.newest.name} != {None, *repro.fixes}:
        yield f"the newest stack is not recorded: run `{command} --stack {known.newest.name}`"
    pinned = [cell for cell in cells if _pins(repro).items() <= cell.versions.items()]
    failing = {cell.stack for cell in pinned if cell.outcome == "fail" and not cell.fix}
    if not failing & {cell.stack for cell in pinned if cell.outcome == "pass" and cell.fix}:
        yield f"the pinned stack is not recorded to fail, and to pass with a fix: run `{command} --stack NAME`"


def problems(repro: Repro) -> list[str]:
    if not (header := repro.header):
        return ["it has no [tool.ddp-repros] header: `ddp-repros new SLUG --from FILE` gives it one"]
    return [*_of_description(repro, header), *_of_code(repro, header), *_of_record(repro)]
