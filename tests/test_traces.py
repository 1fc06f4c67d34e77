"""Judging traces that are made up, damaged or incomplete. Real ones are in test_watch_checks.py."""

import json

import pytest

from ddp_repros.instack.watcher import TRACE_VERSION
from ddp_repros.judge.traces import folder
from ddp_repros.views import findings


def start(rank, size, **changes):
    fields = {"version": TRACE_VERSION, "meeting": "1", "token": "", "pid": rank, "parent": 0, "restart": None}
    return {"event": "start", "rank": rank, "size": size, "time": 0} | fields | changes


def kind(number, operation, line, file="train.py"):
    fields = {"shape": [2], "dtype": "float32", "size": 2, "option": "", "peer": None, "key": "", "holds": ""}
    call = {"group": "world", "operation": operation, "places": [[file, line, "main"]], "is_training": False}
    return {"event": "kind", "number": number} | call | fields


END = {"event": "end", "how": "end", "steps": 0, "counts": {}, "places": [], "time": 0}


def write(path, rank, size, *events, **changes):
    file = path / f"rank{rank}-{changes.get('time', 0)}.trace"
    file.write_text("".join(json.dumps(each) + "\n" for each in (start(rank, size, **changes), *events)))
    return file


def test_the_odd_one_of_many_ranks_is_named_with_its_line(tmp_path):
    for rank in range(64):
        last = kind(1, "broadcast", 30) if rank == 19 else kind(1, "all_reduce", 20)
        write(tmp_path, rank, 64, kind(0, "all_reduce", 10), *[0] * 500, last, 1)
    (finding,) = folder.judge(tmp_path).findings
    assert (finding.check, finding.ranks, finding.where) == ("collective-operation", (19,), "train.py:30")
    assert "collective 501" in finding.summary


def test_a_rank_that_was_killed_has_not_left_out_a_call(tmp_path):
    write(tmp_path, 0, 2, kind(0, "all_reduce", 10), 0, 0)
    cut = write(tmp_path, 1, 2, kind(0, "all_reduce", 10), 0)
    cut.write_text(cut.read_text() + '{"event":"sam')
    assert folder.judge(tmp_path).findings == []
    write(tmp_path, 1, 2, kind(0, "all_reduce", 10), 0, END)
    assert [finding.check for finding in folder.judge(tmp_path).findings] == ["collective-count"]


def test_ranks_with_no_trace_are_said_not_to_be_checked(tmp_path):
    for rank in (0, 1):
        write(tmp_path, rank, 4, kind(0, "all_reduce", 10), 0, END)
    text = findings.of_report(folder.judge(tmp_path))
    assert "Not checked (ranks 2, 3): no trace was found" in text and "no optimiser step was seen" in text


def test_two_jobs_in_one_folder_are_not_compared_with_each_other(tmp_path):
    for time, operation in enumerate(["all_reduce", "broadcast"]):
        for rank in (0, 1):
            write(tmp_path, rank, 2, kind(0, operation, 10), 0, END, time=time)
    report = folder.judge(tmp_path)
    assert (report.jobs, report.compared_calls, report.findings) == (2, 2, [])


def test_a_file_name_cannot_steer_the_terminal(tmp_path):
    for rank, operation in enumerate(["all_reduce", "broadcast"]):
        write(tmp_path, rank, 2, kind(0, operation, 10, file="\x1b[2Jtrain\n.py"), 0)
    text = findings.of_report(folder.judge(tmp_path))
    assert "collective-operation" in text and "\x1b" not in text


@pytest.mark.parametrize(
    "events, changes, message",
    [
        ([7], {}, "damaged"),
        ([{"event": "kind"}], {}, "damaged"),
        (["text"], {}, "damaged"),
        ([kind(0, "all_reduce", 10) | {"group": "unknown"}, 0], {}, "damaged"),
        ([END | {"steps": "many"}], {}, "damaged"),
        ([], {"time": "noon"}, "damaged"),
        ([], {"version": 99}, "a trace of version 99"),
    ],
)
def test_a_damaged_trace_gets_a_message(cli, tmp_path, events, changes, message):
    write(tmp_path, 0, 2, END)
    write(tmp_path, 1, 2, *events, **changes)
    done = cli("diagnose", tmp_path)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_a_folder_with_no_trace_is_refused(cli, tmp_path):
    done = cli("diagnose", tmp_path)
    assert done.returncode == 2 and "no trace" in done.stderr
