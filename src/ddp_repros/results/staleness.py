"""Whether a stored cell still speaks of its repro and its stack as they are today."""

from collections.abc import Iterator, Mapping

from packaging.specifiers import Specifier

from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.packages import NCCL, with_those_brought
from ddp_repros.catalogue.repro import Repro
from ddp_repros.results.cell import Cell


def _is_pinned(version: str | None, pin: str) -> bool:
    return version is not None and (version == pin or Specifier(f"=={pin}").contains(version, prereleases=True))


def _departures(cell: Cell, repro: Repro, stack: Stack) -> Iterator[tuple[str, str | None]]:
    """Each package of the repro's that the cell did not have as the stack pins it, with that pin."""
    python = cell.versions.get("python")
    if python and stack.python and not f"{python}.".startswith(f"{stack.python}."):
        yield "python", stack.python
    present = with_those_brought(stack.pins)
    for name in repro.libraries:
        if name in stack.pins and not _is_pinned(cell.versions.get(name), stack.pins[name]):
            yield name, stack.pins[name]
        elif name not in present and name in cell.versions:
            yield name, None
    fix = repro.fixes.get(cell.fix or "")
    uses_nccl = NCCL in repro.packages or cell.backend == "nccl"
    # A torch that cannot be imported loads no NCCL, and a fix that reinstalls puts torch's own back.
    if stack.nccl and uses_nccl and NCCL in cell.versions and not (fix and fix.reinstall):
        pin = stack.nccl.partition("+")[0]
        if not f"{pin}.".startswith(f"{cell.versions[NCCL]}."):
            yield NCCL, pin


def why_stale(cell: Cell, repro: Repro, stacks: Mapping[str, Stack]) -> str | None:
    """A stack that is not among `stacks`, as that of `bisect` or `--python`, is named after its versions."""
    if cell.digest != repro.digest:
        return "the repro has changed"
    for name, pin in _departures(cell, repro, stacks[cell.stack]) if cell.stack in stacks else ():
        had = f"{name} {cell.versions[name]}" if name in cell.versions else f"no {name}"
        return f"ran with {had}, and matrix.yaml has {pin or 'none'}"
    return None


def is_current(cell: Cell, repro: Repro, stacks: Mapping[str, Stack]) -> bool:
    return why_stale(cell, repro, stacks) is None
