"""Print, as a JSON list of requirements, each package's latest release if it is above every pin of matrix.yaml."""

import json
import sys

from packaging.version import Version

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix
from ddp_repros.catalogue.packages import PACKAGES
from ddp_repros.environments import releases, uv


def newer(known: matrix.Matrix) -> list[str]:
    found = []
    for package in PACKAGES:
        if pins := [Version(stack.pins[package]) for stack in known.stacks.values() if package in stack.pins]:
            # Not bounded by the pin, so that an index without the package is an error and not "nothing new".
            latest = releases.best(package, known.newest.python, ["--prerelease=disallow"])
            if not latest:
                raise UserError(f"the index has no release of {package} for Python {known.newest.python}")
            if Version(latest) > max(pins):
                found.append(f"{package}=={latest}")
    return found


if __name__ == "__main__":
    try:
        print(json.dumps(newer(matrix.load())))
    except (UserError, uv.BuildError) as error:
        sys.exit(f"error: {error}")
