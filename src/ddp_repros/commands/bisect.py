"""`bisect`."""

import json

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue.repro import find
from ddp_repros.environments import uv
from ddp_repros.plan.request import Options
from ddp_repros.release.subject import package_named
from ddp_repros.release.trials import find_boundary
from ddp_repros.views import release
from ddp_repros.views.terminal import say


def main(
    name: str,
    package: str,
    start: str | None,
    end: str | None,
    stack: str | None,
    options: Options,
    as_json: bool,
) -> int:
    repro, package = find(name), package_named(package)
    try:
        boundary, trials, warnings = find_boundary(repro, package, start, end, stack, options, say)
    except uv.BuildError as error:
        raise UserError(str(error)) from None
    paragraph = release.bisected(repro, package, boundary, trials.cells)
    result = {
        "before": boundary and boundary.before,
        "after": boundary and boundary.after,
        "repro": repro.id,
        "package": package,
        "stack": trials.base.name,
        "untested": boundary.untested if boundary else [],
        "passed_over": trials.passed_over,
        "warnings": warnings,
        "paragraph": paragraph,
        "cells": [cell.model_dump(mode="json") for cell in trials.cells.values()],
    }
    print(json.dumps(result, indent=1) if as_json else f"\n{paragraph}")
    return 0 if boundary else 1
