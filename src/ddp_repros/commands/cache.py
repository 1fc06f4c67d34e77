"""`cache` and `build`."""

from collections.abc import Sequence

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix, repro
from ddp_repros.environments import build as builds
from ddp_repros.environments import store, uv
from ddp_repros.views.terminal import say


def main(clear: bool) -> None:
    if clear:
        for environment in store.clear():
            say(f"In use, and so kept: {environment.name}")
    for environment in store.kept():
        print(f"{store.size(environment) / store.GB:5.1f} GB  {environment.name}")
    used = store.size()
    print(f"{used / store.GB:5.1f} GB  in all, with uv's cache, counting shared files once, in {paths.cache()}")
    print(f"{store.budget(used) / store.GB:5.1f} GB  budget (DDP_REPROS_DISK_BUDGET)")


def build(names: Sequence[str], groups: Sequence[str]) -> int:
    if not (names or groups):
        raise UserError("name what to build with --stack or --group")
    stacks = matrix.load().select(names, groups)
    repairs = sorted({fix.reinstall for each in repro.catalogue() for fix in each.fixes.values() if fix.reinstall})
    for stack in stacks:
        say(f"Building {stack.name}")
        try:
            with builds.borrow(stack) as environment:
                environment.facts(environment.state())
                if stack.date and not builds.is_dated(stack):
                    say(f"{stack.name}: {builds.UNDATED}")
                for repair in repairs:
                    with builds.borrow(stack, repair) as repaired:
                        repaired.facts(repaired.state())
        except uv.BuildError as error:
            say(f"{stack.name} cannot be built: {error}")
    folders = {stack.name: [builds.location(stack, repair) for repair in [(), *repairs]] for stack in stacks}
    if missing := [name for name, own in folders.items() if not all(map(builds.is_built, own))]:
        say(f"Not built, or evicted again to stay within DDP_REPROS_DISK_BUDGET: {' '.join(missing)}")
    return 1 if missing else 0
