"""`cite`: Markdown for a bug report."""

import json
import sys

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue.repro import Repro, find
from ddp_repros.environments.environment import existing
from ddp_repros.environments.uv import BuildError
from ddp_repros.results.history import timeline_of
from ddp_repros.results.redact import redact
from ddp_repros.run.runfolder import latest_run_of
from ddp_repros.views import citation, own_citation, recipe


def _describe(python: str) -> str:
    environment = existing(python)
    try:
        facts = environment.probe()
        if "torch" not in facts.packages:
            raise UserError(f"--python {python}: torch is not installed there")
        collected = json.loads(environment.report("collect.py"))["text"]
    except BuildError as error:
        raise UserError(f"--python: {error}") from None
    # collect_env names neither the Hugging Face packages nor the NCCL that is really loaded.
    lines = [collected.strip(), "", *(f"{name}: {version}" for name, version in facts.versions.items())]
    if facts.import_error:
        lines.append(f"import torch fails: {facts.import_error}")
    return redact("\n".join(lines))


def _of_own_script(script: Repro, short: bool, python: str | None) -> int:
    if not (found := latest_run_of(script)):
        raise UserError(f"{script.id} has no run to cite, as it is now: first `ddp-repros run {script.id}`")
    request, cells = found
    if short:
        print(own_citation.short(script, cells))
    else:
        print(own_citation.long(script, cells, request.arguments, _describe(python) if python else None))
    return 0


def main(name: str, short: bool, python: str | None) -> int:
    if short and python:
        raise UserError("--short has no room for an environment; leave out --short or --python")
    repro = find(name)
    if not repro.header:
        return _of_own_script(repro, short, python)
    timeline = timeline_of(repro)
    if short:
        print(citation.short(timeline))
    else:
        chosen = recipe.choose(timeline)
        print(citation.long(timeline, chosen, _describe(python) if python else None))
    if stale := len(timeline.stored) - len(timeline.current):
        print(f"note: {repro.id} or a pin has changed since {stale} cells ran; those are left out", file=sys.stderr)
    if not timeline.failures:
        print(f"note: no failure is recorded; `ddp-repros run {repro.id} --record` records one", file=sys.stderr)
    return 0
