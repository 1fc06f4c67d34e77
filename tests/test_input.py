"""Headers, the matrix, results files and options, as people write them."""

import re
from importlib.metadata import version

import pytest
import scripts

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix, repro

STACK = "stacks:\n  one: {date: 2026-03-15, torch: 2.10}\n"
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
}


def load_matrix(tmp_path, text):
    (tmp_path / "matrix.yaml").write_bytes(text.encode())
    return matrix.load(tmp_path / "matrix.yaml")


def test_an_unquoted_version_keeps_its_digits(tmp_path):
    assert load_matrix(tmp_path, STACK).stacks["one"].pins == {"torch": "2.10"}


def test_a_stack_can_merge_another_and_change_a_pin(tmp_path):
    text = "stacks:\n  one: &one {date: 2026-03-15, torch: 2.10, peft: 0.20}\n  two: {<<: *one, torch: 2.11}\n"
    assert load_matrix(tmp_path, text).stacks["two"].pins == {"torch": "2.11", "peft": "0.20"}


def test_axes_multiply_less_their_exclusions(tmp_path):
    text = "axes:\n- {torch: [2.1, 2.10], nccl: [2.14.3+cu11, 2.17.1+cu12], date: 2026-01-01,"
    loaded = load_matrix(tmp_path, text + " exclude: [{torch: 2.10, nccl: 2.14.3+cu11}]}")
    assert list(loaded.stacks) == ["torch-2.1-nccl-2.14.3", "torch-2.1-nccl-2.17.1", "torch-2.10-nccl-2.17.1"]
    assert [stack.name for stack in loaded.select(["torch-2.1-nccl-2.14.3"])] == ["torch-2.1-nccl-2.14.3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STACK.replace("torch", "trch"), "stack one: trch: unknown key"),
        (STACK.replace("stacks", "stack"), "stack: unknown key"),
        (STACK.replace("2.10", "latest"), "torch: Invalid version"),
        (STACK + "  one: {}", "matrix.yaml:3: 'one' is given twice"),
        (STACK + "groups: {a: [ono]}", "groups.a: unknown stack 'ono'; did you mean one"),
        (STACK + "\tx", "matrix.yaml:3"),
        ("axes: [{torch: [2.1], date: 2026-01-01, exclude: [{torch: 2.2}]}]", "on no axis"),
        (f"axes: [{{torch: {list(range(99))}, peft: {list(range(99))}}}]", "limit of 1000"),
        (STACK.replace("}", ", repros: [six]}"), "repros.0: 'six' is not an ID"),
        (STACK.replace("}", ", repros: []}"), "repros: .*at least 1"),
        (STACK + "groups: {all: [one]}", "groups.all: this name is built in"),
        ("", "no stacks"),
        ("#" * (2 << 20), "limit of 1 MiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_matrix_names_the_place(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_matrix(tmp_path, text)


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_how_a_file_was_saved_changes_nothing(project, save):
    assert load_matrix(project, save(STACK)) == load_matrix(project, STACK)
    path = scripts.write(project, 900, extra=scripts.FIX)
    clean = repro.load(path)
    path.write_bytes(save(clean.source).encode())
    assert (repro.load(path).header, repro.load(path).digest) == (clean.header, clean.digest)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind =", "knd =", "header: knd: unknown key"),
        ('"error"', '"eror"', "header: kind"),
        ('"torch"', '"keras"', "library: write one of torch, transformers"),
        ('"error"', "error", r"bad header: .*line 4"),
        ("the documented failure", "(", "bad regular expression"),
        ("the documented failure", ".*", "matches any text"),
        ("message = 'the documented failure'", "", "needs one of"),
        ("# kind", "# needs = { nodes = [{ ranks = 2 }, {}] }\n# kind", "hold 3 ranks: write ranks = 3"),
        ("# kind", "# needs = { nodes = [{ rank = 2 }] }\n# kind", "needs.nodes.0.rank: unknown key"),
        ("# kind", "# needs = { nodes = 0 }\n# kind", "needs.nodes: .*greater than 0"),
        ("# kind", "# needs = { nodes = 3 }\n# kind", "3 nodes need at least as many ranks"),
        ("# ///\n", "", "between '# /// script' and '# ///'"),
        ("tool.ddp-repros", "tool.ddp_repros", r"spelt \[tool.ddp-repros\]"),
    ],
)
def test_a_bad_header_names_the_file_and_the_cause(project, old, new, message):
    path = scripts.write(project, 900)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=f"{path.name}.*{message}"):
        repro.load(path)


def test_the_digest_follows_code_and_signature_but_not_prose(project):
    path = scripts.write(project, 900, extra=scripts.FIX)
    source, digest = path.read_text(), repro.load(path).digest

    def changed(old, new):
        path.write_text(source.replace(old, new))
        return repro.load(path).digest != digest

    assert changed("dist.barrier()", "pass") and changed("documented", "other")
    assert not (changed("A title", "Another") or changed("Mend it", "Heal it"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "DDP90"], "unknown repro 'DDP90'; did you mean DDP900"),
        (["show", "case-90"], "did you mean case-900"),
        (["run", "absent.py"], "absent.py: no such file"),
        (["run", "--stack", "torch2.3"], "did you mean torch-2.3"),
        (["run", "--group", "recnt"], "did you mean recent"),
        (["run", "--python", "/absent/python"], "no such Python"),
        (["run", "--python", "/bin/false"], "not a working Python"),
        (["run", "--python", "x", "--stack", "y"], "cannot go with"),
        (["run", "DDP900", "--record", "--", "--x"], "script arguments"),
        (["run", "--timeout", "0"], "timeout"),
        (["run", "--nodes", "3", "--ranks", "2"], "needs at least as many ranks"),
        (["run", "--stack", "torch-2.3.1-nccl-2.17.1"], "runs only DDP005, DDP006"),
        (["run", "--out", "cells.json", "--no-confirm"], "--out cannot go with --no-confirm"),
        (["run", "--out", "pyproject.toml"], "not a results file"),
        (["run", "--dry-run", "--slurm"], "cannot go with --slurm"),
        (["bundle", "wheels", "--python-version", "3.9"], "3.11 or later"),
        (["bundle", "wheels", "--python-version", "3.12"], "run it in one"),
        (["run", "--device", "cuda"], "cpu_matrix"),
        (["check", "numpy==2"], "unknown package"),
        (["check", "torch=2"], "neither a requirement"),
        pytest.param(["check", "torch==2.7.5"], "nearest: 2.7.1, 2.8.0", marks=pytest.mark.index),
        (["run", "--", "accelerate", "launch", "x.py"], "none is named.* `ddp-repros watch"),
        (["run", ".ci/run"], "not a Python script"),
        (["run", "DDP900", "--launcher", "python"], "DDP900 is a repro"),
        (["bisect", "DDP900", "--package", "torch", "--from", "2.3", "--to", "2.1"], "must be older"),
        (["new", "a b"], "a slug is"),
        (["new", "case-900"], "has this slug already"),
    ],
)
def test_a_wrong_call_gets_one_message_and_status_2(cli, project, arguments, message):
    scripts.write(project, 900)
    done = cli(*arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert re.search(message, done.stderr)


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").stdout == f"ddp-repros {version('ddp-repros')}\n"


def test_two_repros_cannot_share_an_id(project):
    (project / "repros" / "ddp901_copy.py").write_text(scripts.write(project, 900).read_text())
    with pytest.raises(UserError, match="both have the ID DDP900"):
        repro.catalogue()


def test_new_never_reuses_an_id(cli, project):
    scripts.write(project, 900)
    (project / "results" / "recorded").mkdir(parents=True)
    (project / "results" / "recorded" / "DDP905.json").touch()
    assert cli("new", "My_Bug").returncode == 0
    assert repro.find("my-bug").id == "DDP906"
