"""A run on this machine, from start to end."""

import signal
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ddp_repros.base import paths
from ddp_repros.base.lifetime import scratch_folder
from ddp_repros.base.words import count
from ddp_repros.plan.request import Request
from ddp_repros.results.cell import Cell, write_cells
from ddp_repros.run import pool
from ddp_repros.run.ledger import Ledger, Progress, Run
from ddp_repros.run.runfolder import open_run
from ddp_repros.run.workbench import Workbench


def run(
    request: Request,
    progress: Progress,
    *,
    workers: int | None = None,
    fresh: bool = False,
    at: Path | None = None,
    against: Sequence[Cell] = (),
) -> Run:
    """`at` names the run's folder. A cell that differs from its like in `against` is confirmed under torchrun."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_run(request, fresh=fresh, at=at) as folder, scratch_folder() as scratch:
        if against:
            write_cells(folder.earlier_file, against)
        ledger = Ledger(folder, progress, workers)
        agenda = ledger.agenda
        ledger.begin(agenda.jobs)
        cells = pool.run_all(agenda.jobs, max(agenda.workers, 1), lambda: Workbench(folder, scratch, agenda.stacks))
        try:
            with closing(cells):
                for job, cell in cells:
                    ledger.add(job, cell)
        except KeyboardInterrupt:
            kept = count(len(ledger.write_down()), "finished cell")
            progress.say(f"Interrupted, with {kept} in {paths.from_here(folder.cells_file)}.")
            raise
        return ledger.conclude()
