import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddp_repros.catalogue.header import Header
from ddp_repros.judge import checks, repro, script
from ddp_repros.launch.frames import Frame
from ddp_repros.launch.observation import Observation, Rank, Stall

GOOD = "x: got=1.5 right=1.5"


def tally(output, expressions=(), piece=5000):
    counted, data = checks.Tally(2, expressions), f"{output}\n".encode()
    for start in range(0, len(data), piece):
        counted.feed(0, data[start : start + piece])
    return counted


def outcome(signature, *ranks, output="", explained=(), meets=lambda _: True, **seen):
    fields = {"id": "DDP900", "kind": "error", "category": "pitfall", "library": "torch"}
    header = Header.model_validate(fields | {"signature": [signature], "explained": explained})
    verdict = repro.judge(Observation(ranks, **seen), tally(output, repro.expressions(header)), header, "cpu", meets)
    return (verdict.outcome, verdict.cause) if explained else verdict.outcome


def raised(rank, text, at):
    return Rank(rank, status=1, failed_at=at, exited_at=at + 0.5, exception=text, traceback=f"in step\n{text}")


def killed(rank, status, at, log=""):
    return Rank(rank, status=status, failed_at=at, exited_at=at, log=log)


def ended(rank, **more):
    return Rank(rank, **{"status": 0, "has_ended": True, "backend": "gloo"} | more)


def stall(*functions):
    return Stall({rank: (Frame("job.py", 1, function),) for rank, function in enumerate(functions)})


BOOM = {"message": "boom"}


def test_the_rank_that_failed_first_decides():
    assert outcome(BOOM, raised(0, "other", 2), raised(1, "boom", 1)) == "fail"
    assert outcome(BOOM, raised(0, "other", 1), raised(1, "boom", 2)) == "error"


def test_the_headline_goes_on_past_a_colon_that_ends_a_line():
    seen = Observation((raised(0, "Failed: backend raised:\nKeyError: 'a'\n\nSet a variable for more.", 1),))
    assert script.judge(seen, tally("")).evidence == "rank 0: Failed: backend raised: KeyError: 'a'"


def test_a_lost_peer_is_not_the_cause_even_when_it_is_noted_first():
    assert outcome({"signal": "SIGSEGV"}, raised(0, "Connection closed by peer", 1), killed(1, -11, 2)) == "fail"


def test_a_rank_that_the_launcher_stopped_does_not_show_a_signal():
    assert outcome({"signal": "SIGTERM"}, raised(0, "Socket closed", 1), killed(1, -15, 2)) == "error"


def test_a_sigterm_from_before_any_exit_is_not_the_launchers():
    assert outcome({"signal": "SIGTERM"}, raised(0, "Socket closed", 1), killed(1, -15, 1.1)) == "fail"


def test_a_message_in_the_log_or_the_source_is_not_the_exception():
    assert (
        outcome(BOOM, Rank(0, status=1, failed_at=1, exception="KeyError", traceback="f('boom')\nKeyError", log="boom"))
        == "error"
    )


@pytest.mark.parametrize("signature", [BOOM | {"frame": "elsewhere"}, BOOM | {"device": "cuda"}, {"signal": "SIGKILL"}])
def test_every_field_of_a_signature_must_match(signature):
    assert outcome(signature, raised(0, "boom", 1)) == "error"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([GOOD], "pass"),
        (["x: got=3.0 right=1.5"], "fail"),
        (["x: got=2.0 right=1.5"], "error"),
        (["x: got=3.0 right=1.5", "y: got=7 right=1"], "error"),
        (["x: got=nan right=nan"], "error"),
        (["x: got=[1] right=1.5"], "error"),
        (["x: got=1000001 right=1000000"], "error"),
        (["x: got=3.0 right=1.5", "y: got=tensor(3.) right=1.5"], "error"),
        ([f"{step}: got=3.0 right=1.5" for step in range(1500)], "fail"),
        ([*(f"{step}: got=3.0 right=1.5" for step in range(1500)), "x: got=7 right=1"], "error"),
        ([], "error"),
    ],
)
def test_only_the_documented_wrong_value_is_a_failure(lines, expected):
    assert outcome({"wrong": "close(got, 2 * right)"}, ended(0), output="\n".join(lines)) == expected


HOLDING = "".join(f"step {step}: got=1.0 right=1.0\n" for step in range(3000))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("x: got=nan right=1.5", "fail"),
        ("x: got=[nan] right=[nan]", "fail"),
        ("x: got=-inf right=-inf", "pass"),
        (f"x: got={10**400} right=1.0", "fail"),
        ("x: got=tensor(2.) right=1.5", "error"),
        ("x: got=2 right=1\r50%", "fail"),
        (HOLDING, "pass"),
        (f"{HOLDING}last: got=99.0 right=1.0", "fail"),
        (HOLDING.replace("got=1.0", "got=2.0"), "fail"),
        (f"x: got={[1] * 20_000} right={[2] * 20_000}", "fail"),
        (f"x: got={[1] * 20_000} right={[1] * 20_000}", "pass"),
        (f"x: got={[0.5] * 500_000 + [float('nan')]} right={[0.5] * 500_001}", "fail"),
        ("." * 100_000 + "x: got=2 right=1", "fail"),
        ("x: got=2 right=1y: got=1 right=1", "error"),
        ("." * 100_000 + "\nx: got=1 right=1", "pass"),
    ],
    ids=lambda value: value[-24:],
)
def test_no_check_of_a_users_script_goes_unjudged(output, expected):
    assert script.judge(Observation((ended(0),)), tally(output)).outcome == expected


@pytest.mark.parametrize("piece", [1, 2, 7])
def test_a_check_is_the_same_however_its_bytes_arrive(piece):
    assert tally("é: got=2 right=1\r\nok: got=1 right=1", piece=piece).wrong == ["rank 0: é: got=2 right=1"]


def test_a_check_past_the_limit_is_an_error_that_shows_it(monkeypatch):
    monkeypatch.setattr(checks, "MAX_LINE_BYTES", 10_000)
    verdict = script.judge(Observation((ended(0),)), tally(f"x: got={[1] * 9000} right=[1]"))
    assert verdict.outcome == "error" and "over the limit of 64 MiB: x: got=[1, 1" in verdict.evidence


HERE, THERE = (Frame("job.py", 5, "main"),), (Frame("job.py", 9, "main"),)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"left_at": HERE, "group_size": 2}, "error"),
        ({"left_at": THERE, "group_size": 2}, {"left_at": HERE, "group_size": 2}, "error"),
        ({"left_at": HERE, "group_size": 2}, {"left_at": HERE, "group_size": 2}, "pass"),
        ({}, {"left_at": HERE}, "pass"),
        ({}, {"has_ended": False}, "error"),
        ({}, {"backend": ""}, "error"),
        ({"group_size": 1}, {"group_size": 1}, "error"),
    ],
)
def test_status_0_is_a_pass_only_of_ranks_that_met_and_finished(first, second, expected):
    assert script.judge(Observation((ended(0, **first), ended(1, **second))), tally("")).outcome == expected


def test_a_fix_that_only_stops_the_exception_does_not_pass():
    assert outcome(BOOM, ended(0), output="x: got=1.0 right=1.5") == "error"


def test_a_wrong_value_before_an_unrelated_death_is_an_error():
    assert outcome({"wrong": "got == 2"}, ended(0), raised(1, "other", 1), output="got=2 right=1") == "error"


def test_a_hang_must_be_proven_and_in_the_documented_places():
    hang, ranks = {"hang": ["backward", "barrier"]}, (Rank(0), Rank(1))
    assert outcome(hang, *ranks, ending="hang", stall=stall("backward", "barrier")) == "fail"
    assert outcome(hang, *ranks, ending="timeout", stall=stall("backward", "barrier")) == "error"
    assert outcome(hang, *ranks, ending="hang", stall=stall("barrier", "barrier")) == "error"
    assert outcome(hang, *ranks, ending="hang", stall=stall("backward barrier", "gather")) == "error"


def test_a_rank_that_never_ended_is_no_pass():
    assert outcome(BOOM, ended(0), Rank(1), output=GOOD) == "error"


def test_an_explanation_holds_only_on_its_stacks():
    explained = [{"message": "older", "cause": "too old", "when": ["torch<2"]}]
    assert outcome(BOOM, raised(0, "older", 1), explained=explained) == ("error", "too old")
    assert outcome(BOOM, raised(0, "older", 1), explained=explained, meets=lambda _: False) == ("error", None)


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.text(), st.text(), st.sampled_from([1, 2, -6, -9, -11, -40]))
def test_no_output_makes_a_dead_rank_pass(log, line, status):
    assert outcome(BOOM, ended(0), killed(1, status, 1, log), output=f"{GOOD}\ngot={line} right={line}") != "pass"
