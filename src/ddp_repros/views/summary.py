"""What a run says at its end."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ddp_repros.cell import Cell
from ddp_repros.runfolder import RunFolder
from ddp_repros.views import progress, table


def _not_shown(cells: Sequence[Cell]) -> list[str]:
    """The repros that failed on no stack, by reason."""
    by_repro: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        if not cell.fix:
            by_repro[cell.repro].append(cell)
    by_reason: dict[str, list[str]] = defaultdict(list)
    for repro_id, own in by_repro.items():
        outcomes = {cell.outcome for cell in own}
        if "fail" not in outcomes:
            reason = "passes on the stacks that ran" if "pass" in outcomes else own[-1].headline
            by_reason[reason].append(repro_id)
    return [f"  {reason}: {' '.join(ids)}" for reason, ids in by_reason.items()]


def of_run(folder: RunFolder, results: Sequence[tuple[Cell, Cell | None]], objections: Sequence[str]) -> str:
    cells = [cell for cell, _ in results]
    present = {cell.repro for cell in cells}
    repros = {job.repro.id: job.repro for job in folder.jobs.values() if job.repro.id in present}
    stacks = [stack.name for stack in folder.request.stacks if any(cell.stack == stack.name for cell in cells)]
    lines = ["", table.render(cells, {repro_id: table.heading(repro) for repro_id, repro in repros.items()}, stacks)]
    if not_shown := _not_shown([cell for cell in cells if repros[cell.repro].header]):
        lines += ["Not shown here:", *not_shown, ""]
    lines += [
        f"{cell.name}:\n{cell.evidence}\n" for cell in cells if not repros[cell.repro].header and cell.outcome != "pass"
    ]
    tally = ", ".join(f"{number} {outcome}" for outcome, number in Counter(cell.outcome for cell in cells).items())
    new = sum(not (expected or cell.unrun) for cell, expected in results)
    lines.append(f"{tally or 'No cells'}; {new} with no record. Logs: {progress.shown(folder.path)}")
    lines += [f"PROBLEM {objection}" for objection in objections]
    return "\n".join(lines) + "\n"
