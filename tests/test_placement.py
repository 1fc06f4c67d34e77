"""What is planned for a box, on made-up GPUs. No cell runs here."""

import json
from dataclasses import replace

import pytest
from conftest import NEW, ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import box

from ddp_repros.catalogue import matrix, repro
from ddp_repros.catalogue.header import Needs
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import cuda_builds
from ddp_repros.environments.environment import Environment
from ddp_repros.launch import for_job
from ddp_repros.plan.choice import Choice
from ddp_repros.plan.jobs import Job, plan
from ddp_repros.plan.request import Request
from ddp_repros.results import record

STACK = Stack(name="any", pins={"torch": "2.16.0"})
DEFAULTS = Choice(default_groups=["founding", "recent", "nccl"])


def wanting(gpus, **options):
    return Request(scripts=(), stacks=(STACK,), device="cuda" if gpus else "cpu", gpus=gpus, **options)


def job(gpus, needs, **options):
    source = repro.load(ROOT / "tests/data/gated.py")
    changed = repro.Repro(source.path, "", source.header.replace(needs=Needs.model_validate(needs)), {})
    return Job(changed, None, STACK, wanting(gpus, **options))


def seen(planned):
    place = planned.placement
    return planned.obstacle or (place.nodes, place.gpus, planned.backend)


@pytest.mark.parametrize(
    ("present", "needs", "options", "expected", "if_nccl_cannot_share"),
    [
        (0, {}, {}, ((2,), 0, "gloo"), None),
        (0, {"device": "cuda"}, {}, "needs CUDA", None),
        (0, {}, {"nodes": 2}, ((1, 1), 0, "gloo"), None),
        (0, {"ranks": 1, "max-ranks": 8}, {"nodes": 2}, ((1, 1), 0, "gloo"), None),
        (0, {"max-ranks": 8}, {"nodes": 2, "ranks": 5}, ((3, 2), 0, "gloo"), None),
        (0, {}, {"nodes": 3}, "does not run on 3 ranks", None),
        (0, {"nodes": 1}, {"nodes": 2}, "does not run on 2 nodes", None),
        (0, {"ranks": 3, "nodes": [{}, {"ranks": 2}]}, {}, ((1, 2), 0, "gloo"), None),
        (1, {}, {}, ((1, 1), 1, "nccl"), "needs 2 GPUs"),
        (1, {"min-ranks": 1}, {}, ((1, 1), 1, "nccl"), ((1,), 1, "nccl")),
        (1, {"gpus": 1}, {}, ((1, 1), 1, "nccl"), ((2,), 1, "gloo")),
        (1, {"gpus": 1}, {"nodes": 2}, ((1, 1), 1, "nccl"), "needs 2 GPUs"),
        (1, {"gpus": 1, "backend": "gloo"}, {}, ((2,), 1, "gloo"), None),
        (1, {"gpus": 2}, {}, "needs 2 GPUs", None),
        (1, {"nodes": 1}, {}, "needs 2 GPUs", None),
        (1, {"ranks": 3, "nodes": [{}, {"ranks": 2}]}, {}, "needs 3 GPUs", None),
        (2, {"ranks": 3, "nodes": [{}, {"ranks": 2}]}, {}, ((1, 2), 2, "nccl"), "needs 3 GPUs"),
        (2, {"gpus": 1}, {}, ((2,), 2, "nccl"), None),
        (2, {}, {"nodes": 2}, ((1, 1), 2, "nccl"), None),
        (3, {"max-ranks": 8, "gpus": 1}, {"ranks": 4}, ((1, 1, 1, 1), 3, "nccl"), ((4,), 3, "gloo")),
        (8, {"max-ranks": 8}, {"ranks": 8}, ((8,), 8, "nccl"), None),
        (8, {}, {"ranks": 8}, "does not run on 8 ranks", None),
    ],
)
def test_a_box_runs_as_much_as_it_can(present, needs, options, expected, if_nccl_cannot_share):
    planned = job(box(present), needs, **options)
    assert seen(planned) == expected
    assert seen(replace(planned, nccl_can_share=False)) == (if_nccl_cannot_share or expected)


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(
    st.integers(1, 8),
    st.integers(1, 8),
    st.none() | st.integers(1, 8),
    st.sampled_from([None, 1]),
    st.booleans(),
    st.booleans(),
)
def test_no_gpu_is_twice_on_one_nccl_host_and_an_exclusive_one_is_never_shared(
    present, ranks, nodes, fewest, exclusive, can_share
):
    gpus = box(present, exclusive=exclusive)
    planned = job(
        gpus, {"min-ranks": 1, "max-ranks": 8, "gpus": fewest}, ranks=ranks, nodes=nodes and min(nodes, ranks)
    )
    planned = replace(planned, nccl_can_share=can_share)
    if planned.obstacle:
        return
    places = []
    for node in for_job.bare_nodes(planned.placement, gpus[: planned.placement.gpus], "2.16.0"):
        visible = node.variables["CUDA_VISIBLE_DEVICES"].split(",")
        # The choice that every repro makes.
        assert ("nccl" if len(visible) >= node.ranks else "gloo") == planned.backend
        places += [(node.variables.get("NCCL_HOSTID"), visible[local % len(visible)]) for local in range(node.ranks)]
    assert len(places) == ranks
    assert planned.backend == "gloo" or len(set(places)) == ranks
    assert planned.key.setting.shared_gpu == (len({gpu for _, gpu in places}) < ranks)
    assert not (exclusive and planned.key.setting.shared_gpu)


def skipped(gpus):
    jobs = (job for each in repro.catalogue() if each.needs.device != "cpu" for job in plan([each], wanting(gpus)))
    return {job.name.removeprefix("any/") for job in jobs if job.obstacle}


def test_one_gpu_skips_only_the_faults_that_need_two():
    assert skipped(box(2)) == set()
    assert {name[:6] for name in skipped(box(1))} == {"DDP044", "DDP048", "DDP049", "DDP101", "DDP115"}
    assert "DDP044" not in skipped(box(1))


def test_exclusive_gpus_skip_the_repros_that_put_two_processes_on_one():
    expected = {"DDP044", "DDP045", "DDP048", "DDP049", "DDP177"}
    assert {name[:6] for name in skipped(box(2, exclusive=True))} == expected


def test_a_fix_that_changes_the_backend_says_so_and_stays_beside_its_failure():
    plain, _, gloo = plan([repro.find("DDP044")], wanting(box(1)))
    assert (plain.backend, plain.placement.nodes, gloo.backend) == ("nccl", (2,), "gloo")
    assert gloo.key.unfixed == plain.key


@pytest.mark.parametrize(("present", "ranks"), [(2, {2}), (3, {2, 3}), (8, {2, 8}), (16, {2})])
def test_a_large_box_also_runs_on_all_its_gpus_what_allows_it(present, ranks):
    request = wanting(box(present), all_gpus_on="any")
    assert {job.placement.ranks for job in plan([repro.find("DDP007")], request)} == ranks
    assert {job.placement.ranks for job in plan([repro.find("DDP031")], request)} == {2}
    assert {job.placement.ranks for job in plan([repro.find("DDP007")], request.replace(all_gpus_on="other"))} == {2}


@pytest.mark.parametrize(("name", "is_set"), [("NVIDIA GeForce RTX 4090", True), ("NVIDIA H100 80GB HBM3", False)])
def test_cards_on_which_accelerate_insists_get_its_two_variables(monkeypatch, tmp_path, name, is_set):
    monkeypatch.delenv("NCCL_P2P_DISABLE", raising=False)
    monkeypatch.delenv("NCCL_IB_DISABLE", raising=False)
    variables = for_job.variables(job(box(2, name=name), {}), Environment(tmp_path / "bin/python", ours=True))
    assert (variables.keys() >= {"NCCL_P2P_DISABLE", "NCCL_IB_DISABLE"}) == is_set


def suited(choice, gpus):
    def fits(stack):
        return not cuda_builds.mismatch(cuda_builds.usual_cuda(stack.order[0]), (), gpus)

    chosen = choice.resolve(fits, record.failing_on)
    return [stack.name for stack in chosen.stacks if fits(stack)], chosen.newest


@pytest.fixture(autouse=True)
def _on_x86(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")


def test_an_older_driver_gets_the_newest_stacks_that_it_can_run():
    gpus = box(8, (9, 0), (12, 4))
    names, newest = suited(DEFAULTS, gpus)
    assert names[-6:] == [f"torch-2.{n}" for n in (7, 8, 9, 10, "10.0-nccl-2.28.9", "10.0-nccl-2.32.7")]
    assert newest == "torch-2.10"
    assert suited(Choice(), gpus)[0] == suited(Choice(["DDP007"]), gpus)[0] == ["torch-2.10"]
    assert suited(Choice(groups=["recent"]), gpus)[0] == []
    shares = [suited(replace(DEFAULTS, shard=f"{number}/3"), gpus)[0] for number in (1, 2, 3)]
    assert sorted(name for share in shares for name in share) == sorted(names)


def test_the_defaults_hold_the_newest_torch_under_two_other_nccls():
    known = matrix.load()
    names, newest = suited(DEFAULTS, box(2, (7, 5)))
    assert newest == NEW and names == [stack.name for stack in known.select(groups=DEFAULTS.default_groups)]
    others = [known.stacks[name] for name in names if known.stacks[name].nccl]
    assert sum(stack.pins["torch"] == known.newest.pins["torch"] for stack in others) == 2


def test_a_dry_run_tells_the_plan_and_touches_nothing(cli, tmp_path):
    variables = {
        "PYTHONPATH": str(ROOT / "tests/data/pretend"),
        "PRETEND_GPUS": '{"count": 1, "cuda": 12040}',
        "CUDA_VISIBLE_DEVICES": "0",
        "DDP_REPROS_CACHE": str(tmp_path / "cache"),
    }
    command = ["run", "--device", "cuda", "--stack", "torch-2.10", "--stack", NEW, "--dry-run"]
    data = json.loads(cli(*command, "--json", env=variables).stdout)
    assert list(data) == ["stacks", "cells", "gigabytes", "minutes"]
    runs, unfit = data["stacks"]
    assert runs == {"name": "torch-2.10", "skipped": None} and "needs a driver for CUDA 13" in unfit["skipped"]
    assert data["cells"] > 150 and data["gigabytes"] == 5 and data["minutes"] > 1
    text = cli(*command, env=variables).stdout
    assert "needs 2 GPUs: DDP044/own-gpu DDP048 DDP049" in text and "2 ranks on 2 nodes, shared GPU" in text
    # uv makes its cache at its first call.
    assert not (tmp_path / "cache").exists()
