import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddp_repros.catalogue.header import Header
from ddp_repros.judge.verdict import judge
from ddp_repros.launch.capture import Capture
from ddp_repros.launch.observation import Observation, Rank

GOOD = ("x: got=1.5 right=1.5",)


def outcome(signature, *ranks, explained=(), meets=lambda _: True, **seen):
    fields = {"id": "DDP900", "kind": "error", "category": "pitfall", "library": "torch"}
    header = Header.model_validate(fields | {"signature": [signature], "explained": explained})
    verdict = judge(Observation(ranks, **seen), header, "cpu", meets)
    return (verdict.outcome, verdict.cause) if explained else verdict.outcome


def raised(rank, text, at):
    return Rank(rank, 1, at, exception=text, traceback=f"in step\n{text}")


def printed(rank, *lines):
    return Rank(rank, 0, checks=lines)


BOOM = {"message": "boom"}


def test_the_rank_that_failed_first_decides():
    assert outcome(BOOM, raised(0, "other", 2), raised(1, "boom", 1)) == "fail"
    assert outcome(BOOM, raised(0, "other", 1), raised(1, "boom", 2)) == "error"


def test_the_headline_goes_on_past_a_colon_that_ends_a_line():
    seen = Observation((raised(0, "Failed: backend raised:\nKeyError: 'a'\n\nSet a variable for more.", 1),))
    assert judge(seen, None, "cpu").evidence.startswith("rank 0: Failed: backend raised: KeyError: 'a'\n")


def test_a_lost_peer_is_not_the_cause_even_when_it_is_noted_first():
    assert outcome({"signal": "SIGSEGV"}, raised(0, "Connection closed by peer", 1), Rank(1, -11, 2)) == "fail"


def test_a_rank_that_the_launcher_stopped_does_not_show_a_signal():
    assert outcome({"signal": "SIGTERM"}, raised(0, "other", 2), Rank(1, -15, 1)) == "error"


def test_a_message_in_the_log_or_the_source_is_not_the_exception():
    assert outcome(BOOM, Rank(0, 1, 1, exception="KeyError", traceback="f('boom')\nKeyError", log="boom")) == "error"


@pytest.mark.parametrize("signature", [BOOM | {"frame": "elsewhere"}, BOOM | {"device": "cuda"}, {"signal": "SIGKILL"}])
def test_every_field_of_a_signature_must_match(signature):
    assert outcome(signature, raised(0, "boom", 1)) == "error"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (GOOD, "pass"),
        (["x: got=3.0 right=1.5"], "fail"),
        (["x: got=2.0 right=1.5"], "error"),
        (["x: got=3.0 right=1.5", "y: got=7 right=1"], "error"),
        (["x: got=nan right=nan"], "error"),
        (["x: got=[1] right=1.5"], "error"),
        (["x: got=1000001 right=1000000"], "error"),
        ([], "error"),
    ],
)
def test_only_the_documented_wrong_value_is_a_failure(lines, expected):
    assert outcome({"wrong": "close(got, 2 * right)"}, printed(0, *lines)) == expected


def captured(tmp_path, output):
    with closing(Capture(tmp_path / "fifo", tmp_path / "log")) as capture:
        for start in range(0, len(output), 5000):
            os.write(capture.descriptor, output[start : start + 5000].encode())
            capture.read()
    return Observation((printed(0, *capture.checks),), too_many_checks=capture.overflowed)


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
        (f"x: got={[1] * 50_000} right={[2] * 50_000}\n", "error"),
        ("." * 100_000 + "\nx: got=1 right=1", "pass"),
    ],
    ids=lambda value: value[-24:],
)
def test_no_check_of_a_users_script_goes_unjudged(tmp_path, output, expected):
    assert judge(captured(tmp_path, output), None, "cpu").outcome == expected


def test_a_fix_that_only_stops_the_exception_does_not_pass():
    assert outcome(BOOM, printed(0, "x: got=1.0 right=1.5")) == "error"


def test_a_wrong_value_before_an_unrelated_death_is_an_error():
    assert outcome({"wrong": "got == 2"}, printed(0, "got=2 right=1"), raised(1, "other", 1)) == "error"


def test_a_hang_must_be_proven_and_in_the_documented_places():
    hang, ranks = {"hang": ["backward", "barrier"]}, (Rank(0), Rank(1))
    assert outcome(hang, *ranks, ending="hang", stacks={0: "backward", 1: "barrier"}) == "fail"
    assert outcome(hang, *ranks, ending="timeout", stacks={0: "backward", 1: "barrier"}) == "error"
    assert outcome(hang, *ranks, ending="hang", stacks={0: "barrier", 1: "barrier"}) == "error"
    assert outcome(hang, *ranks, ending="hang", stacks={0: "backward barrier", 1: "gather"}) == "error"


def test_a_rank_that_never_ended_is_no_pass():
    assert outcome(BOOM, printed(0, *GOOD), Rank(1)) == "error"


def test_an_explanation_holds_only_on_its_stacks():
    explained = [{"message": "older", "cause": "too old", "when": ["torch<2"]}]
    assert outcome(BOOM, raised(0, "older", 1), explained=explained) == ("error", "too old")
    assert outcome(BOOM, raised(0, "older", 1), explained=explained, meets=lambda _: False) == ("error", None)


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.text(), st.text(), st.sampled_from([1, 2, -6, -9, -11, -40]))
def test_no_output_makes_a_dead_rank_pass(log, line, status):
    assert outcome(BOOM, printed(0, *GOOD), Rank(1, status, 1, log=log, checks=(f"got={line} right={line}",))) != "pass"
