"""The shipped repros and their record."""

import ast
import json
import re
import subprocess
import sys

import pytest
from conftest import NEW, ROOT
from packaging.requirements import Requirement
from uv import find_uv_bin

from ddp_repros.catalogue import matrix, repro
from ddp_repros.catalogue.packages import PACKAGES
from ddp_repros.plan import jobs
from ddp_repros.plan.request import Request
from ddp_repros.results import compare, record
from ddp_repros.results.redact import without_secrets
from ddp_repros.results.staleness import is_current

REPROS = repro.catalogue()
STACKS = matrix.load().stacks
each_repro = pytest.mark.parametrize("each", REPROS, ids=lambda each: each.id)
each_on_cpu = pytest.mark.parametrize("each", [r for r in REPROS if r.needs.device != "cuda"], ids=lambda r: r.id)


@each_repro
def test_a_repro_stands_alone_and_describes_itself(each):
    assert each.path.name.startswith(each.id.lower() + "_")
    assert {"Symptom", "Cause", "Fix"} <= each.sections.keys() and "TODO" not in each.source
    assert any(fix.helps for fix in each.fixes.values())
    assert each.metadata["requires-python"] and each.metadata["tool"]["uv"]["exclude-newer"]
    tree = ast.parse(each.source, feature_version=(3, 8))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "." for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    allowed = {*sys.stdlib_module_names, *PACKAGES, "numpy", "psutil", "datasets", "tokenizers", "safetensors"}
    assert {name.split(".")[0] for name in imported} <= allowed


@each_repro
def test_a_repro_takes_its_gpu_from_its_place_on_its_own_node(each):
    code = ast.unparse(ast.parse(each.source))
    assert not re.search(r"(set_device\(|device\('cuda', )(rank\b|int\(os\.environ\['RANK'\]|dist\.get_rank)", code)
    assert not re.search(r"(gpus|device_count\(\)) [<>=!]=? (ranks\b|int\(os\.environ\['WORLD_SIZE'\])", code)


@each_on_cpu
def test_every_cpu_cell_is_recorded_and_none_is_stale(each):
    stored = [cell for cell in record.stored(each.id) if cell.device == "cpu"]
    assert not [cell.name for cell in stored if not is_current(cell, each, STACKS)]
    planned = jobs.plan([each], Request(scripts=(), stacks=tuple(STACKS.values())))
    assert {(job.stack.name, job.fix_name) for job in planned} <= {(c.stack, c.fix) for c in stored if c.nodes == 1}
    for cell in stored:
        assert cell.is_recordable and not cell.disagreement
        if stack := STACKS.get(cell.stack):
            assert stack.pins.items() <= cell.versions.items() and stack.takes(each.id)
        assert without_secrets(cell.evidence) == cell.evidence
        if cell.cause and not cell.cause.startswith("blocked by"):
            assert cell.cause in [explanation.cause for explanation in each.header.explained]


@each_on_cpu
def test_two_real_nodes_are_recorded_with_the_verdicts_of_one(each):
    recorded = record.current(each)
    on_two = [
        compare.against_record(cell, each, [c for c in recorded if c.nodes == 1])
        for cell in recorded
        if cell.nodes == 2
    ]
    assert {result.cell.fix for result in on_two} == {None, *each.fixes}
    for result in on_two:
        assert result.cell.outcome == result.baseline.outcome
        assert result.cell.launcher != "warm"


@each_on_cpu
def test_the_pinned_stack_fails_and_a_fix_passes_there(each):
    cells = [cell for cell in record.current(each) if cell.stack in STACKS]
    pinned = {
        requirement.name: next(iter(requirement.specifier)).version
        for requirement in map(Requirement, each.metadata["dependencies"])
        if requirement.name in PACKAGES
    }
    cells = [cell for cell in cells if pinned.items() <= cell.versions.items()]
    failing = {cell.stack for cell in cells if cell.outcome == "fail" and not cell.fix}
    assert failing & {cell.stack for cell in cells if cell.outcome == "pass" and cell.fix}


@pytest.mark.stack
def test_the_newest_stack_gives_what_is_recorded(cli):
    done = cli("run", "--stack", NEW, "--fresh", "--json")
    assert done.returncode == 0, done.stderr[-4000:]
    assert "; 0 with no record" in done.stderr
    assert len(json.loads(done.stdout)) == sum(1 + len(each.fixes) for each in REPROS)


@pytest.mark.stack
def test_nox_shows_the_five_founding_failures_and_their_fixes():
    command = [sys.executable, "-m", "nox", "--", "--fresh", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    cells = json.loads(done.stdout)
    failing = {(cell["repro"], cell["stack"]) for cell in cells if cell["outcome"] == "fail" and not cell["fix"]}
    fixed = {(cell["repro"], cell["stack"]) for cell in cells if cell["outcome"] == "pass" and cell["fix"]}
    assert {repro_id for repro_id, _ in failing & fixed} == {f"DDP00{number}" for number in range(1, 6)}
    nccl = {
        cell["fix"]: cell["versions"]["nccl"] for cell in cells if cell["repro"] == "DDP005" and "nccl" in cell["stack"]
    }
    assert nccl == {None: "2.14.3", "own-nccl": "2.18.1"}


@pytest.mark.stack
def test_the_wheel_works_outside_the_checkout(tmp_path):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    call(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path, ROOT)
    call(find_uv_bin(), "venv", "--python", sys.executable, "env")
    call(find_uv_bin(), "pip", "install", "--python", "env", *tmp_path.glob("*.whl"))
    assert len(json.loads(call("env/bin/ddp-repros", "list", "--json"))) == len(REPROS)
    assert re.search(r"1 fail, 1 pass; 0 with no record", call("env/bin/ddp-repros", "run", "forward-bypasses-wrapper"))
    assert list(tmp_path.glob("results/runs/*/junit.xml"))
