"""Which stored cells still count, on made-up cells."""

import json

import pytest
from conftest import ROOT
from made_up import add_repro, cell, save

from ddp_repros.catalogue import matrix, repro
from ddp_repros.results import compare, record

MATRIX = "stacks:\n  one: {date: 2026-01-01, torch: 2.10.0, accelerate: 1.0, peft: 0.9, nccl: 2.28.9+cu12}\n"


@pytest.fixture
def edit(project):
    (project / "matrix.yaml").write_text(MATRIX)
    return lambda old, new: (project / "matrix.yaml").write_text(MATRIX.replace(old, new))


def test_a_digest_keeps_the_value_that_format_1_stored():
    assert repro.load(ROOT / "tests/data/full_header.py").digest == "e68b5b37c362"


@pytest.mark.parametrize(
    ("fields", "old", "new", "stays"),
    [
        ({}, "2.10.0", "2.10.1", False),
        ({}, "2.10.0", "2.10", True),
        ({}, "date", "python: 3.12, date", False),
        ({}, "date", "trl: 1.0, date", True),
        ({}, "peft: 0.9", "peft: 0.10", True),
        ({}, "2.28.9", "2.29.0", True),
        ({"library": "nccl"}, "2.28.9", "2.29.0", False),
        ({"needs": "packages = ['peft']"}, "peft: 0.9", "peft: 0.10", False),
        ({"needs": "packages = ['peft']"}, "peft: 0.9, ", "", False),
        ({"needs": "packages = ['peft']"}, "accelerate: 1.0", "accelerate: 1.1", False),
        ({"needs": "packages = ['trl']"}, "date", "trl: 1.0, date", False),
    ],
)
def test_a_cell_is_stale_once_the_pin_of_a_package_that_it_uses_has_changed(project, edit, fields, old, new, stays):
    script = add_repro(project, 1, **fields)
    save(script, "one", "fail")
    assert record.current(script)
    edit(old, new)
    assert bool(record.current(script)) == stays


def test_a_package_that_a_repro_does_not_use_leaves_its_expectation(project, edit):
    script = add_repro(project, 1)
    save(script, "one", "fail")
    edit("date", "trl: 1.0, date")
    now = cell(script, matrix.load().stacks["one"], "pass")
    assert compare.against_record(now, script, record.current(script)).is_changed


def test_every_command_leaves_out_the_cells_of_a_changed_pin(cli, project, edit):
    script = add_repro(project, 1)
    for fix in (None, "mend", "pray"):
        save(script, "one", "pass" if fix else "fail", fix=fix)

    def missing():
        return json.loads(cli("run", "--missing", "--dry-run", "--json").stdout)["cells"]

    assert missing() == 0
    edit("2.10.0", "2.10.1")
    assert missing() == 3
    assert json.loads(cli("report", "--json").stdout) == []
    assert "stale: ran with torch 2.10.0, and matrix.yaml has 2.10.1" in cli("show", "DDP001").stdout
    assert "Not run on CPU" in cli("cite", "DDP001", "--short").stdout
