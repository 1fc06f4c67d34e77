"""The cells here are made up, and go to a temporary record."""

import datetime
import shutil

import pytest
from conftest import ROOT

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import repro
from ddp_repros.commands import merge
from ddp_repros.plan.request import Request
from ddp_repros.results import record
from ddp_repros.results.cell import Cell, write_cells


@pytest.fixture
def cell(project):
    shutil.copy(ROOT / "tests/data/gated.py", project / "repros/ddp900_gated.py")
    return Cell(
        repro="DDP900",
        fix=None,
        stack="torch-2.3",
        device="cuda",
        outcome="fail",
        seconds=1,
        versions={"torch": "2.3.1+cu121"},
        ranks=2,
        backend="nccl",
        hardware="Made-up, driver 1",
        launcher="torchrun",
        date=datetime.date(2026, 1, 1),
        digest=repro.find("DDP900").digest,
        evidence="made up",
    )


@pytest.fixture
def run(tmp_path):
    def make(name, *cells):
        write_cells(tmp_path / name / "cells.json", cells)
        return tmp_path / name

    return make


def snapshot(project):
    return {path.name: path.read_bytes() for path in project.glob("results/recorded/*.json")}


def test_folders_files_and_killed_runs_merge_once(cli, project, cell, run, tmp_path):
    cells = [cell, cell.replace(fix="reduce", outcome="pass"), cell.replace(stack="local-2.3.1-abcdef")]
    write_cells(tmp_path / "killed/torch-2.3/DDP900/cell.json", cells[2:])
    runs = [run("a", cells[0]), run("b", cells[1]) / "cells.json", tmp_path / "killed"]
    done = cli("merge", *runs)
    assert (done.returncode, done.stdout) == (
        0,
        "3 cells recorded, 0 already in the record, 0 in conflict, 0 left out.\n",
    )
    assert record.everything() == sorted(cells, key=lambda each: each.key)
    before = snapshot(project)
    assert merge.main([*runs, run("later", cell.replace(seconds=9))]) == 0
    assert snapshot(project) == before


@pytest.mark.parametrize(
    "change",
    [{"hardware": "Other, driver 1"}, {"hardware": "Made-up, driver 2"}, {"ranks": 4}, {"backend": "gloo"}],
)
def test_results_from_different_boxes_stay_apart(cell, run, change):
    assert merge.main([run("a", cell), run("b", cell.replace(outcome="pass", **change))]) == 0
    assert sorted(each.outcome for each in record.everything()) == ["fail", "pass"]


def test_a_conflict_with_the_record_is_shown_and_the_rest_is_merged(cell, run, capsys):
    record.save([cell])
    fixed = cell.replace(fix="reduce", outcome="pass")
    other = run("other", cell.replace(outcome="pass"), fixed)
    assert merge.main([other]) == 1
    assert record.everything() == [cell, fixed]
    said = capsys.readouterr().out
    assert "CONFLICT DDP900 on torch-2.3" in said and "fail in the record" in said and f"pass in {other}" in said


def test_of_two_runs_in_conflict_neither_is_recorded(cell, run, tmp_path):
    runs = [run("all/a", cell), run("all/b", cell.replace(outcome="pass"))]
    assert merge.main(runs) == merge.main([tmp_path / "all"]) == 1
    assert record.everything() == []


def test_an_intermittent_failure_that_stayed_away_is_no_conflict(cell, run):
    seen = cell.replace(failures=2, runs=5)
    assert merge.main([run("a", cell.replace(outcome="pass", failures=0, runs=5)), run("b", seen)]) == 0
    assert record.everything() == [seen]


def test_a_stale_record_gives_way(cell, run):
    record.save([cell.replace(digest="older", outcome="pass")])
    assert merge.main([run("a", cell)]) == 0
    assert record.everything() == [cell]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"digest": "older"}, "stale: the repro has changed"),
        ({"versions": {"torch": "2.3.0"}}, "stale: ran with torch 2.3.0, and matrix.yaml has 2.3.1"),
        ({"outcome": "error"}, "unexplained error: made up"),
        ({"outcome": "skip", "unrun": True}, "not run: made up"),
        ({"repro": "../train.py"}, "no such repro or fix here"),
        ({"fix": "gone"}, "no such repro or fix here"),
    ],
)
def test_a_cell_that_cannot_be_recorded_is_named(cell, run, capsys, change, reason):
    explained = cell.replace(ranks=4, outcome="error", cause="understood")
    assert merge.main([run("a", cell.replace(**change))]) == 1
    assert merge.main([run("b", cell.replace(**change), explained)]) == 0
    assert record.everything() == [explained]
    assert capsys.readouterr().out.count(f"Left out, {reason}\n  {cell.replace(**change).name}\n") == 2


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-20], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "unknown format version 99"),
        (lambda text: text.replace('"fail"', '"maybe"'), "outcome"),
    ],
)
def test_one_bad_file_is_named_and_nothing_is_written(cli, project, cell, run, spoil, words):
    record.save([cell.replace(ranks=8)])
    before = snapshot(project)
    bad = run("bad", cell.replace(ranks=4)) / "cells.json"
    bad.write_text(spoil(bad.read_text()))
    done = cli("merge", run("good", cell), bad.parent)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {bad}: ") and words in done.stderr
    assert snapshot(project) == before


def test_a_file_that_went_through_windows_merges_the_same(cell, run):
    file = run("a", cell) / "cells.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert merge.main([file]) == 0
    assert record.everything() == [cell]


@pytest.mark.parametrize("options", [{"arguments": ("--fix", "reduce")}, {"confirm": False}])
def test_a_run_that_could_not_have_been_recorded_is_refused(cell, run, options):
    folder = run("a", cell)
    (folder / "request.json").write_text(Request(scripts=(), stacks=(), **options).model_dump_json())
    for given in (folder, folder / "cells.json"):
        with pytest.raises(UserError, match="cannot be recorded"):
            merge.main([given])


def test_a_path_that_is_no_run_is_named(cli, cell, project):
    for path, words in [(project / "repros", "not a run folder"), (project / "absent", "No such file")]:
        done = cli("merge", path)
        assert (done.returncode, f"{path}: {words}" in done.stderr) == (2, True)
