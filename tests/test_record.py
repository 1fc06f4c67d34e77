import errno
import shutil
from pathlib import Path

import pytest

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import repro
from ddp_repros.results import changes, compare, record
from ddp_repros.results.cell import read_cells, write_cells
from ddp_repros.results.compare import Result
from ddp_repros.results.redact import excerpt

FORMAT_1 = Path(__file__).parent / "data" / "format-1.json"
CELL = read_cells(FORMAT_1)[0]


def test_a_file_of_format_1_opens_whole(tmp_path):
    write_cells(tmp_path / "again.json", read_cells(FORMAT_1))
    assert (tmp_path / "again.json").read_text() == FORMAT_1.read_text()


@pytest.mark.parametrize(("text", "message"), [('{"format": 1, "ce', "truncated"), ('{"format": 9}', "version 9")])
def test_an_unreadable_record_is_refused_and_kept(project, text, message):
    path = project / "results" / "recorded" / f"{CELL.repro}.json"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    with pytest.raises(UserError, match=f"{path.name}.*{message}"):
        record.save([CELL])
    assert path.read_text() == text


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    path = Path(shutil.copy(FORMAT_1, tmp_path))

    def half(self, text, **_):
        self.write_bytes(text[:9].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(OSError, match=path.name):
        write_cells(path, [CELL])
    assert [each.read_text() for each in tmp_path.iterdir()] == [FORMAT_1.read_text()]


def test_other_hardware_ranks_nodes_and_a_shared_gpu_stay_apart(project):
    record.save(
        [
            CELL,
            CELL.replace(ranks=4),
            CELL.replace(hardware="aarch64"),
            CELL.replace(nodes=2),
            CELL.replace(shared_gpu=True),
        ]
    )
    record.save([CELL.replace(outcome="pass")])
    assert sorted(cell.outcome for cell in record.stored(CELL.repro)) == ["fail"] * 4 + ["pass"]


@pytest.mark.parametrize(
    "change",
    [
        {"stack": "x"},
        {"device": "cuda"},
        {"ranks": 4},
        {"nodes": 2},
        {"shared_gpu": True},
        {"digest": "x"},
        {"versions": {"torch": "9"}},
    ],
)
def test_a_cell_is_compared_only_with_its_like(change):
    script = repro.load(FORMAT_1.with_name("gated.py"))
    assert compare.counterpart(CELL, script, [CELL]) == CELL
    assert compare.counterpart(CELL, script, [CELL.replace(**change)]) is None


def test_what_fails_a_run():
    fixed = CELL.replace(fix="mend", outcome="pass")
    assert not compare.objections([Result(CELL), Result(fixed)])
    assert not compare.objections([Result(CELL, CELL)])
    assert not compare.objections([Result(CELL.replace(outcome="error", cause="known"))])
    for results, reason in [
        ([Result(CELL), Result(fixed.replace(stack="other"))], "no passing fix"),
        ([Result(CELL.replace(outcome="pass"), CELL)], "recorded as fail"),
        ([Result(CELL.replace(outcome="error"))], "unexplained"),
        ([Result(CELL.replace(outcome="skip"))], "nothing ran"),
    ]:
        assert reason in compare.objections(results)[0]


@pytest.mark.parametrize(
    ("fix", "before", "after", "kind", "bad"),
    [
        (None, "pass", "fail", "newly failing", True),
        (None, "fail", "pass", "newly fixed", False),
        ("mend", "pass", "fail", "fix no longer works", True),
        ("mend", "pass", "error", "fix no longer works", True),
        ("mend", "fail", "pass", "fix now works", False),
        (None, "fail", "error", "fails differently", True),
        (None, "pass", "error", "new error", True),
        (None, "fail", "skip", "new skip", True),
        (None, "skip", "fail", "now runs", False),
    ],
)
def test_what_a_change_between_releases_is_called(fix, before, after, kind, bad):
    (change,) = changes.between([(CELL.replace(fix=fix, outcome=before), CELL.replace(fix=fix, outcome=after))])
    assert (change.kind, change.is_bad) == (kind, bad)


def test_a_crash_that_becomes_an_exception_fails_differently():
    crash, raised = CELL.replace(evidence="rank 0: SIGSEGV"), CELL.replace(evidence="rank 1: RuntimeError: 3 devices")
    assert [(each.kind, each.is_bad) for each in changes.between([(crash, raised)])] == [("fails differently", False)]
    assert not changes.between([(raised, raised.replace(evidence="rank 0: RuntimeError: 4 devices"))])


def test_evidence_that_is_not_utf_8_can_be_stored(tmp_path):
    write_cells(tmp_path / "cells.json", [CELL.replace(evidence=excerpt("no image caf\udce9.jpg"))])
    assert read_cells(tmp_path / "cells.json")[0].evidence == r"no image caf\udce9.jpg"
