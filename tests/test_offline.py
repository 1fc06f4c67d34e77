"""From a connected machine to one with no network, and back."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import scripts
from conftest import ROOT

from ddp_repros.environments.environment import existing
from ddp_repros.results import record

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# A network namespace starts with its loopback down. The numbers are SIOCSIFFLAGS and IFF_UP.
ONLY_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 1))
os.execv(sys.argv[1], sys.argv[1:])
"""
CUT_OFF = ["unshare", "--map-root-user", "--net", sys.executable, "-c", ONLY_LOOPBACK]


def files_of(environment):
    return {path for path in Path(environment).rglob("*") if not {"__pycache__", "caches"} & set(path.parts)}


def test_a_bundle_runs_in_shards_with_no_network_and_leaves_one_file_for_merge(cli, project, tmp_path, old_python):
    if not shutil.which("unshare") or subprocess.run([*CUT_OFF, shutil.which("true")]).returncode:
        pytest.skip("this machine allows no network namespace")
    made = cli("bundle", tmp_path / "my wheels", "--python-version", PYTHON, env={"DDP_REPROS_ROOT": str(ROOT)})
    assert made.returncode == 0, made.stderr
    assert sum(path.stat().st_size for path in (tmp_path / "my wheels").iterdir()) < 40e6

    def offline(*arguments):
        command = [*CUT_OFF, old_python, "my wheels/run.py", *arguments]
        variables = os.environ | {"DDP_REPROS_CACHE": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    before = files_of(old_python.parents[1])
    for shard in ("1/2", "2/2"):
        done = offline("DDP007", "DDP029", "--shard", shard, "-n", "2")
        assert done.returncode == 0 and "1 fail, 1 pass" in done.stdout, done.stderr
    assert files_of(old_python.parents[1]) == before

    for script in (*ROOT.glob("repros/ddp007_*"), *ROOT.glob("repros/ddp029_*")):
        shutil.copy(script, project / "repros")
    assert "4 cells recorded" in cli("merge", tmp_path / "ddp-repros-cells.json").stdout
    assert [cell.outcome for cell in record.everything()] == ["fail", "pass"] * 2

    starter = tmp_path / "my wheels/run.py"
    starter.write_text(starter.read_text().replace(f'MADE_FOR = "Python {PYTHON}', 'MADE_FOR = "Python 3.99'))
    assert "these wheels are for Python 3.99" in offline().stderr


def test_a_bundle_replaces_nothing_but_a_bundle(cli, tmp_path):
    (tmp_path / "mine-1.0-py3-none-any.whl").touch()
    done = cli("bundle", tmp_path, "--python-version", PYTHON)
    assert done.returncode == 2 and "holds other files" in done.stderr


def test_the_state_of_an_environment_follows_installs_edits_and_variables(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=True)
    (site,) = tmp_path.glob("lib/python*/site-packages")
    (site / "torch").mkdir()
    (site / "torch/__init__.py").write_text("one = 1")
    environment = existing(str(tmp_path))
    states = [environment.state()]
    subprocess.run([environment.python, "-c", "import torch"], check=True)
    assert environment.state() == states[0]
    for change in (
        lambda: (site / "torch/__init__.py").write_text("one = 11"),
        lambda: (site / "other-1.0.dist-info").mkdir(),
        lambda: monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path)),
    ):
        change()
        states.append(environment.state())
    assert len(set(states)) == 4


def test_a_killed_run_of_an_existing_environment_resumes_until_that_changes(cli, project, tmp_path, old_python):
    count, kill = tmp_path / "count", tmp_path / "kill"
    scripts.write(project, 901, f"open({str(count)!r}, 'a').write('x')")
    harness = "next(each for each in psutil.process_iter() if os.environ['MARK'] in each.cmdline())"
    scripts.write(project, 902, f"import psutil\nif rank == 0 and os.path.exists({str(kill)!r}): {harness}.kill()")
    out = tmp_path / "cells.json"

    def run(**variables):
        cli("run", "--python", old_python, "-n", 1, "--out", out, env={"MARK": str(out)} | variables)
        return len(count.read_text()) // 2, len(json.loads(out.read_text())["cells"])

    kill.touch()
    assert run() == (1, 1)
    assert run(NCCL_DEBUG="WARN") == (2, 1)
    kill.unlink()
    assert run() == (2, 2)
