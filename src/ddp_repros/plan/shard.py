"""`--shard K/N`: one machine's, or one job's, share of a run."""

import re
from collections.abc import Sequence
from itertools import groupby

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.repro import Repro


def share(repros: Sequence[Repro], stacks: Sequence[Stack], spec: str) -> tuple[list[Repro], list[Stack]]:
    """The same split on every machine. Stacks that share a torch stay together, so it is downloaded once.

    With more shares than torch releases, several shares have the same stacks, and deal out the repros.
    """
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", spec)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UserError(f"--shard {spec}: write K/N with K from 1 to N, such as 2/4")
    index, count = int(found[1]) - 1, int(found[2])
    ordered = sorted(stacks, key=lambda stack: stack.order)
    families = [list(family) for _, family in groupby(ordered, key=lambda stack: stack.order[0])]
    if count > len(families) * len(repros):
        raise UserError(f"--shard {spec}: these repros and stacks split into {len(families) * len(repros)} at most")
    shares: list[list[Stack]] = [[] for _ in range(min(count, len(families)))]
    for family in sorted(families, key=len, reverse=True):
        min(shares, key=len).extend(family)
    turn, own = divmod(index, len(shares))
    dealt = sorted(each.id for each in repros)[turn :: len(range(own, count, len(shares)))]
    return [each for each in repros if each.id in dealt], [stack for stack in stacks if stack in shares[own]]
