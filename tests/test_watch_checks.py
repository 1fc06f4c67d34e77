"""Each check on the benchmark's jobs, by way of `run`, which watches a script of the user's."""

import json
import re
from typing import get_args

import pytest
import scripts
from conftest import OLD, ROOT
from watch_findings import CASES, cases_in

from ddp_repros.catalogue.header import Check
from ddp_repros.judge.traces import folder
from ddp_repros.judge.traces.finding import source
from ddp_repros.results.cell import read_cells

ALL = [case for file in sorted(CASES.glob("*.toml")) for case in cases_in(file)]
HELD = "globals().setdefault('closing', dist.barrier(async_op=True)).wait()"
# Where a fault has two lines, and the finding gives the other one.
NEIGHBOURS = {
    "accumulation-off-by-one": "loss.backward()",
    "metrics-reduced-in-another-order": "dist.all_reduce(rows)",
    "slow-checkpoint-upload": "loss.backward()",
}
TRAINS = """
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    model.module(torch.randn(8, 4) + rank).sum().backward()
    optimizer.step()
"""


def is_for_the_old_torch(case):
    """A deadlock is left out too: under `run` it has the proof of a hang."""
    needs_more = re.search(r"accelerate|transformers|fully_shard|compile", case.source)
    return case.launcher == "torchrun" and not (needs_more or case.hangs)


def written(case, parent):
    """gloo can deadlock at its shutdown, unless the last barrier is held."""
    text = case.source.replace("dist.barrier()\n    dist.destroy", f"{HELD}\n    dist.destroy")
    (parent / f"{case.name}.py").write_text(text.replace("seconds=10", "seconds=6"))
    return f"{case.name}.py"


def test_each_check_is_documented_and_has_a_planted_fault():
    page = (ROOT / "docs/watch.md").read_text()
    assert {case.finds for case in ALL} == {None, *get_args(Check)}
    assert [check for check in get_args(Check) if f"`{check}`" not in page] == []


def test_each_case_makes_a_script():
    assert len({case.name for case in ALL}) == len(ALL)
    for case in ALL:
        compile(case.source, case.name, "exec")
        assert (case.at or "") in case.source


@pytest.mark.stack
def test_each_planted_fault_is_named_on_its_line_and_no_healthy_job_is(cli, project, tmp_path):
    cases = [case for case in cases_in(CASES / "first.toml") if is_for_the_old_torch(case)]
    cells = {}
    for ranks in {case.ranks for case in cases}:
        names = [written(case, tmp_path) for case in cases if case.ranks == ranks]
        options = ["--stack", OLD, "--launcher", "warm", "--no-confirm", "--ranks", ranks, "-n", 4]
        assert cli("run", *names, *options, cwd=tmp_path).returncode < 2
    for file in project.glob("results/runs/**/cell.json"):
        (cell,) = read_cells(file)
        cells[cell.repro] = cell.outcome, folder.judge(file.with_name("traces")).findings
    for case in cases:
        outcome, findings = cells[f"{case.name}.py"]
        expected = ("fail", [case.finds]) if case.finds else ("pass", [])
        assert (outcome, [finding.check for finding in findings]) == expected, case.name
        if line := NEIGHBOURS.get(case.name, case.at):
            assert line in source(findings[0].places), case.name
    assert len(cases) > 35


@pytest.mark.stack
def test_a_finding_is_a_fail_unless_watching_is_off(cli, tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/__init__.py").write_text("NEAR = 1")
    scripts.plain(tmp_path / "pkg/train.py", "from . import NEAR\n" + TRAINS)
    done = cli("run", "-m", "pkg.train", "--stack", OLD, "--json", cwd=tmp_path)
    (cell,) = json.loads(done.stdout)
    assert (cell["outcome"], cell["launcher"], done.returncode) == ("fail", "torchrun", 1)
    assert cell["evidence"].startswith("forward-past-wrapper: at pkg/train.py:12.") and "DDP007" in done.stderr
    done = cli("run", "-m", "pkg.train", "--stack", OLD, "--no-watch", "--launcher", "warm", cwd=tmp_path)
    assert done.returncode == 0 and "Watched" not in done.stdout
