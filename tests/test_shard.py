import json

import pytest
from conftest import ROOT

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix, repro
from ddp_repros.plan import shard

STACKS = list(matrix.load(ROOT / "matrix.yaml").stacks.values())
TORCHES = [stack.pins["torch"] for stack in STACKS]
REPROS = repro.catalogue()


def share(stacks, spec):
    repros, chosen = shard.share(REPROS, stacks, spec)
    assert repros == REPROS
    return chosen


@pytest.mark.parametrize("count", [1, 2, 3, 7, len(set(TORCHES))])
def test_shares_hold_each_stack_once_and_each_torch_in_one_place(count):
    shares = [share(STACKS, f"{number}/{count}") for number in range(1, count + 1)]
    assert sorted(stack.name for each in shares for stack in each) == sorted(stack.name for stack in STACKS)
    assert sum(len({stack.pins["torch"] for stack in each}) for each in shares) == len(set(TORCHES))
    assert max(map(len, shares)) <= max(-(-len(STACKS) // count), *map(TORCHES.count, TORCHES))


@pytest.mark.parametrize(
    ("stacks", "count"), [(STACKS[:1], 4), (STACKS[:1], len(REPROS)), (STACKS[:4], 7), (STACKS, 50)]
)
def test_with_more_shares_than_torches_each_cell_is_still_in_exactly_one(stacks, count):
    shares = [shard.share(REPROS, stacks, f"{number}/{count}") for number in range(1, count + 1)]
    cells = [(each.id, stack.name) for repros, own in shares for each in repros for stack in own]
    assert sorted(cells) == sorted((each.id, stack.name) for each in REPROS for stack in stacks)
    assert all(repros and own for repros, own in shares)


def test_one_stack_is_split_evenly_by_repro():
    sizes = [len(shard.share(REPROS[:10], STACKS[:1], f"{number}/4")[0]) for number in range(1, 5)]
    assert sizes == [3, 3, 2, 2]


def test_the_order_of_the_stacks_does_not_change_the_split():
    assert share(STACKS[::-1], " 2 / 3 ") == share(STACKS, "2/3")[::-1]


@pytest.mark.parametrize("spec", ["0/2", "3/2", "1/0", "2", "-1/2", "a/b", "1/2/3", "1.5/2"])
def test_a_malformed_shard_is_refused(spec):
    with pytest.raises(UserError, match="write K/N"):
        share(STACKS, spec)


@pytest.mark.parametrize("spec", ["1/999999999", "4/4"])
def test_too_many_shares_are_refused_with_how_many_there_can_be(spec):
    with pytest.raises(UserError, match="split into 3 at most"):
        shard.share(REPROS[:3], STACKS[:1], spec)


def test_run_takes_only_its_share(cli, project):
    # The repro does not allow three ranks, so its cells are skipped and no stack is built.
    script = ROOT / "tests/data/gated.py"
    done = cli("run", script, "--group", "all", "--ranks", "3", "--shard", "2/5", "--json")
    assert {cell["stack"] for cell in json.loads(done.stdout)} == {
        stack.name for stack in share(STACKS, "2/5") if not stack.repros
    }
