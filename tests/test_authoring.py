"""From a new file to a repro that `lint` accepts."""

import pytest
from conftest import NEW
from made_up import save

from ddp_repros.authoring.lint import problems
from ddp_repros.catalogue import repro, script
from ddp_repros.commands import new as command


@pytest.fixture
def finished(cli, project):
    """A template with its blanks filled in."""
    cli("new", "mine")
    (path,) = script.catalogue_files()
    path.write_text(path.read_text().replace("TODO", "Words"))
    return path


def recorded(path, outcome="fail"):
    loaded = repro.load(path)
    save(loaded, NEW, outcome)
    save(loaded, NEW, "pass", fix="my-fix")
    return loaded


@pytest.mark.parametrize("kind", script.KINDS)
def test_a_template_lacks_only_its_blanks_and_its_record(cli, project, kind):
    assert cli("new", "mine", "--kind", kind).returncode == 0
    made = repro.find("mine")
    assert made.header.kind == kind
    assert [problem.split()[:3] for problem in problems(made)] == [
        ["TODO", "is", "left"],
        ["the", "newest", "stack"],
        ["the", "pinned", "stack"],
    ]


def test_the_pinned_and_the_newest_stack_are_record_enough(cli, finished):
    done = cli("lint", "mine")
    assert done.returncode == 1 and f"ddp-repros run DDP001 --record --stack {NEW}" in done.stdout
    recorded(finished, "pass")
    assert "the pinned stack is not recorded to fail" in cli("lint", "mine").stdout
    recorded(finished)
    done = cli("lint")
    assert (done.returncode, done.stdout) == (0, "0 problems in 1 repro.\n")
    finished.write_text(finished.read_text() + "pass\n")
    assert f"its cells on {NEW} are stale" in cli("lint").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Cause:", "Reason:", "starts with `Cause:`"),
        ('id = "DDP001"', 'id = "DDP002"', "must start with ddp002_"),
        ('"torch==', '"torch>=', "pin a stack"),
        ('kind = "error"', 'kind = "silent"', "needs a signature with `wrong`"),
        ("import os\n", "import os, einops\n", "imports einops, which the stacks do not have"),
        ("import os\n", "import os, lightning\n", "imports lightning: add that to `packages`"),
        ("import os\n", "import os\nmatch 1:\n    case 1: pass\n", "is not Python 3.8"),
        ("got=", "is ", "prints no check"),
        ('["my-fix"]', '["other"]', "does not take `--fix my-fix`"),
        ("if gpus:", "if torch.__version__:", "reads __version__"),
        ('int(os.environ["LOCAL_RANK"]) %', "rank %", "take the GPU from LOCAL_RANK"),
        ('int(os.environ["LOCAL_WORLD_SIZE"])', "ranks", "compare the GPU count with LOCAL_WORLD_SIZE"),
    ],
)
def test_each_mistake_gets_its_message(project, old, new, message):

    command.main("mine", "error", None)
    (path,) = script.catalogue_files()
    path.write_text(path.read_text().replace("TODO", "Words").replace(old, new))
    (problem,) = problems(recorded(path))
    assert message in problem


def test_a_users_script_becomes_a_repro_as_it_was_saved(cli, project, tmp_path):
    lines = ["#!/usr/bin/env python", "# /// script", '# dependencies = ["torch"]', "# ///", '"""My notes."""']
    lines += ["from __future__ import annotations", "print('café {}')"]
    (tmp_path / "job.py").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
    assert cli("new", "mine", "--kind", "hang", "--from", tmp_path / "job.py").returncode == 0
    made = repro.find("mine")
    compile(made.source, "mine", "exec")
    assert made.source.endswith("# My notes.\nfrom __future__ import annotations\nprint('café {}')\n")
    assert made.source.count("# /// script") == 1 and made.header.kind == "hang"
    assert "it is a repro already" in cli("new", "again", "--from", made.path).stderr
    assert len(script.catalogue_files()) == 1
