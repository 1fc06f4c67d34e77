import json

import pytest
from conftest import ROOT

from ddp_repros import matrix
from ddp_repros.errors import UserError
from ddp_repros.shard import share

STACKS = list(matrix.load(ROOT / "matrix.yaml").stacks.values())
TORCHES = [stack.pins["torch"] for stack in STACKS]


@pytest.mark.parametrize("count", [1, 2, 3, 7, len(set(TORCHES))])
def test_shares_hold_each_stack_once_and_each_torch_in_one_place(count):
    shares = [share(STACKS, f"{number}/{count}") for number in range(1, count + 1)]
    assert sorted(stack.name for each in shares for stack in each) == sorted(stack.name for stack in STACKS)
    assert sum(len({stack.pins["torch"] for stack in each}) for each in shares) == len(set(TORCHES))
    assert max(map(len, shares)) <= max(-(-len(STACKS) // count), *map(TORCHES.count, TORCHES))


def test_the_order_of_the_stacks_does_not_change_the_split():
    assert share(STACKS[::-1], " 2 / 3 ") == share(STACKS, "2/3")[::-1]


@pytest.mark.parametrize("spec", ["0/2", "3/2", "1/0", "2", "-1/2", "a/b", "1/2/3", "1.5/2"])
def test_a_malformed_shard_is_refused(spec):
    with pytest.raises(UserError, match="write K/N"):
        share(STACKS, spec)


def test_a_shard_with_nothing_to_run_says_how_many_there_can_be():
    assert share(STACKS[:1], "1/999999999") == STACKS[:1]
    with pytest.raises(UserError, match="split into 1 at most"):
        share(STACKS[:1], "2/2")


def test_run_takes_only_its_share(cli, project):
    # The repro does not allow three ranks, so its cells are skipped and no stack is built.
    script = ROOT / "tests/data/gated.py"
    done = cli("run", script, "--group", "all", "--ranks", "3", "--shard", "2/5", "--json")
    assert {cell["stack"] for cell in json.loads(done.stdout)} == {stack.name for stack in share(STACKS, "2/5")}
