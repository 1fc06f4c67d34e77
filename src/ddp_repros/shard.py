"""`--shard K/N`: one machine's share of the stacks."""

import re
from collections.abc import Sequence
from itertools import groupby

from ddp_repros.errors import UserError
from ddp_repros.matrix import Stack


def share(stacks: Sequence[Stack], spec: str) -> list[Stack]:
    """The same split on every machine. Stacks that share a torch stay together, so it is downloaded once."""
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", spec)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UserError(f"--shard {spec}: write K/N with K from 1 to N, such as 2/4")
    number, count = map(int, found.groups())
    ordered = sorted(stacks, key=lambda stack: stack.order)
    families = [list(family) for _, family in groupby(ordered, key=lambda stack: stack.order[0])]
    if number > len(families):
        raise UserError(f"--shard {spec} is empty: these stacks split into {len(families)} at most, one for each torch")
    shares: list[list[Stack]] = [[] for _ in range(min(count, len(families)))]
    for family in sorted(families, key=len, reverse=True):
        min(shares, key=len).extend(family)
    return [stack for stack in stacks if stack in shares[number - 1]]
