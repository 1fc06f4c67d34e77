"""A run of a user's own script, in Markdown for a bug report."""

import shlex
from collections.abc import Sequence

from ddp_repros.catalogue.repro import Repro
from ddp_repros.results.cell import Cell
from ddp_repros.results.redact import redact, without_secrets
from ddp_repros.views.markdown import blocks, code, fenced, inline, table
from ddp_repros.views.table import VERBS


def _command(name: str, cell: Cell, arguments: Sequence[str]) -> str:
    if cell.launcher == "python":
        return shlex.join(["python", name, *arguments])
    if cell.nodes > 1:
        layout = ["--nodes", str(cell.nodes), "--ranks", str(cell.ranks), "--device", cell.device]
        return shlex.join(["ddp-repros", "run", name, *layout, *(["--", *arguments] if arguments else [])])
    hidden = ["env", "CUDA_VISIBLE_DEVICES="] if cell.device == "cpu" else []
    return shlex.join([*hidden, "torchrun", f"--nproc_per_node={cell.ranks}", name, *arguments])


def short(script: Repro, cells: Sequence[Cell]) -> str:
    def sentence(cell: Cell) -> str:
        text = f"{VERBS[cell.outcome]} with torch {cell.versions.get('torch')} on {cell.setting}"
        return inline(text if cell.outcome == "pass" else f"{text}: {cell.headline}")

    return f"{code(script.path.name)} {'; '.join(map(sentence, cells))}."


def long(script: Repro, cells: Sequence[Cell], arguments: Sequence[str], environment: str | None) -> str:
    """`cells` are those of one run. The last that fails is shown in full."""
    shown, name = max(reversed(cells), key=lambda cell: cell.outcome == "fail"), script.path.name
    parts = ["### Describe the bug", short(script, [shown]), "#### To reproduce", f"Save this as {code(name)}:"]
    parts += [fenced(without_secrets(script.source), "python"), fenced(redact(_command(name, shown, arguments)), "sh")]
    parts += [f"Observed on {shown.date} (an excerpt, with paths shortened):", fenced(shown.evidence)]
    if len(cells) > 1:
        rows = ([inline(cell.versions.get("torch", "none")), inline(cell.stack), cell.outcome] for cell in cells)
        parts.append(table(["torch", "stack", "outcome"], rows))
    lines = [f"{package}: {version}" for package, version in shown.versions.items()]
    parts += ["### Versions", fenced("\n".join([*lines, f"device: {shown.setting}"]))]
    if environment:
        parts += ["Of the reporter's environment, in which this citation ran nothing:", fenced(environment)]
    return blocks(parts)
