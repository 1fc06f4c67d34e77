"""The screen that ends a run, on made-up cells."""

import pytest
from made_up import add_repro, box, cell, save

from ddp_repros.catalogue import matrix
from ddp_repros.plan.request import Request
from ddp_repros.results import compare
from ddp_repros.results.history import Timeline, timeline_of
from ddp_repros.run.ledger import Run
from ddp_repros.run.runfolder import open_run
from ddp_repros.views import recipe, summary

CUDA = {"device": "cuda", "backend": "nccl", "hardware": "Made-up, driver 1.2"}


def screen(scripts, cells, recorded):
    stacks = matrix.load().select(each.stack for each in cells)
    request = Request(scripts=[str(script.path) for script in scripts], stacks=stacks, device="cuda", gpus=box(8))
    by_id = {script.id: script for script in scripts}
    results = [compare.against_record(each, by_id[each.repro], recorded) for each in cells]
    with open_run(request) as folder:
        return summary.of_run(Run(folder, results, compare.objections(results))), folder.table_file.read_text()


def test_a_large_run_ends_with_one_screen_and_its_table_file_has_the_rest(project):
    scripts = [add_repro(project, number) for number in range(1, 91)]
    stacks = matrix.load().select(groups=["recent"])
    cells = [cell(script, stack, "pass", **CUDA) for script in scripts for stack in stacks]
    recorded = [cell(script, stack, "fail") for script in scripts[:45] for stack in stacks]
    recorded += [cell(script, stack, "fail", **CUDA) for script in scripts[45:] for stack in stacks]
    shown, table = screen(scripts, cells, recorded)
    assert len(shown.splitlines()) <= summary.SCREEN_LINES
    for heading in ("Differs from the record:", "Differs from CPU:", "New:", "Not shown here:", "PROBLEM"):
        assert heading in shown and heading in table
    assert shown.endswith("table.txt\n") and "more\n" in shown
    assert table.count("pass, but fail on CPU") == table.count("pass, but fail in the record") == 45


def test_cells_on_all_gpus_have_a_column_of_their_own(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    script = add_repro(project, 1)
    cells = [cell(script, "torch-2.16", "fail", **CUDA), cell(script, "torch-2.16", "pass", ranks=8, **CUDA)]
    heading, _, row, *_ = screen([script], cells, [])[1].splitlines()
    assert heading.split()[1:] == ["torch-2.16", "torch-2.16,", "8", "ranks"] and row.split()[-2:] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("now", "on_cpu", "is_surprise", "departs"),
    [
        ({"outcome": "fail"}, {"outcome": "fail"}, False, False),
        ({"outcome": "pass"}, {"outcome": "fail"}, True, True),
        ({"outcome": "pass"}, {"outcome": "skip"}, False, False),
        ({"outcome": "pass"}, {"outcome": "fail", "versions": {"torch": "2.15.0"}}, False, False),
        ({"outcome": "pass"}, {"outcome": "fail", "versions": {"trl": "0.1"}}, True, True),
        ({"outcome": "error", "cause": "known"}, {"outcome": "error", "cause": "known"}, False, False),
        ({"outcome": "error"}, {"outcome": "error", "cause": "known"}, True, False),
    ],
)
def test_a_cuda_cell_with_no_record_is_held_against_cpu(project, now, on_cpu, is_surprise, departs):
    script = add_repro(project, 1)
    result = compare.against_record(
        cell(script, "torch-2.16", **now, **CUDA), script, [cell(script, "torch-2.16", **on_cpu)]
    )
    assert (result.is_surprise, result.departs) == (is_surprise, departs)


def test_a_shared_gpu_is_said_wherever_the_cell_is_shown_and_its_command_shares_one(cli, project):
    script = add_repro(project, 1)
    save(script, "torch-2.16", "fail", nodes=2, shared_gpu=True, **CUDA)
    for command in (["show", "DDP001"], ["cite", "DDP001", "--short"], ["report"]):
        assert "shared GPU" in cli(*command).stdout
    cli("report", "--html", project / "site")
    assert all("shared GPU" in (project / "site" / page).read_text() for page in ("index.html", "DDP001.html"))
    command = recipe.choose(timeline_of(script)).command
    assert command.count("CUDA_VISIBLE_DEVICES=0 ") == command.count("--nproc_per_node=1") == 2
    assert all(f"NCCL_HOSTID=ddp-repros-node{number}" in command for number in (0, 1))


@pytest.mark.parametrize(("on_two", "rows"), [("fail", [1]), ("pass", [1, 2])])
def test_two_nodes_have_a_row_in_the_overview_only_where_they_differ(project, on_two, rows):
    script = add_repro(project, 1)
    timeline = Timeline(script, [cell(script, "torch-2.16", "fail"), cell(script, "torch-2.16", on_two, nodes=2)], {})
    assert [setting.nodes for setting in timeline.overview] == rows
    assert [setting.nodes for setting in timeline.runs] == [1, 2]
