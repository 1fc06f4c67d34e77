"""The same cells under both launchers."""

import time
from dataclasses import dataclass

from ddp_repros.plan.request import Request
from ddp_repros.results import compare
from ddp_repros.results.cell import Cell
from ddp_repros.run import local
from ddp_repros.run.ledger import Progress


@dataclass(frozen=True)
class Side:
    cells: dict[str, Cell]
    seconds: float


def run_side(request: Request, launcher: str, workers: int | None, progress: Progress) -> Side:
    """With no second opinion, which would hide a disagreement."""
    started = time.monotonic()
    done = local.run(request.replace(launcher=launcher, confirm=False), progress, workers=workers, fresh=True)
    return Side({cell.name: cell for cell in done.cells}, time.monotonic() - started)


def disagreements(warm: Side, torchrun: Side) -> list[str]:
    found = [f"{name}: ran under one launcher only" for name in sorted(warm.cells.keys() ^ torchrun.cells.keys())]
    for name, cell in warm.cells.items():
        if (other := torchrun.cells.get(name)) and (compare.differs(cell, other) or cell.cause != other.cause):
            found.append(f"{name}: warm {cell.outcome} ({cell.headline}); torchrun {other.outcome} ({other.headline})")
    return found
