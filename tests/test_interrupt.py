"""However a run ends, no process stays, and no finished cell is lost."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import scripts
from conftest import OLD, ROOT, wait_for

pytestmark = pytest.mark.stack

RUN = [sys.executable, "-m", "ddp_repros", "run"]


def marked(mark):
    """Every process that inherited this test's variable."""
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get("INTERRUPT_TEST") == mark]


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ([*RUN, "-n", "2", "--stack", OLD], signal.SIGINT),
        ([*RUN, "-n", "1", "--stack", OLD], signal.SIGTERM),
        ([*RUN, "-n", "2"], signal.SIGKILL),
        ([*RUN, "--launcher", "torchrun", "-n", "1", "--stack", OLD], signal.SIGKILL),
        ([sys.executable, "-m", "nox", "-s", "cpu_matrix", "--", "--stack", OLD], signal.SIGTERM),
    ],
    ids=["ctrl-c", "sigterm", "sigkill", "sigkill-torchrun", "nox"],
)
def test_an_interrupted_run_leaves_nothing_running_and_resumes(project, tmp_path, command, number):
    scripts.write(project, 901, f"open({str(tmp_path / 'count')!r}, 'a').write('x')")
    stubborn = f"""
import signal, subprocess
if not os.path.exists({str(tmp_path / "go")!r}):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "999"], start_new_session=True)
    open({str(tmp_path / "stuck")!r}, "w").write(os.environ["TMPDIR"])
    time.sleep(999)
"""
    scripts.write(project, 902, stubborn)
    variables = os.environ | {"INTERRUPT_TEST": str(tmp_path)}
    with subprocess.Popen(command, cwd=ROOT, env=variables, stderr=subprocess.PIPE, text=True) as harness:
        wait_for(lambda: (tmp_path / "stuck").exists() and list(project.glob("results/runs/*/*/DDP901/cell.json")))
        assert len(marked(str(tmp_path))) > 4
        scratch = Path(wait_for((tmp_path / "stuck").read_text)).parents[2]
        assert scratch.name.startswith("ddp-") and scratch.exists()
        harness.send_signal(number)
        assert "Traceback" not in harness.stderr.read()
    assert harness.returncode != 0
    wait_for(lambda: not marked(str(tmp_path)))
    assert not scratch.exists()

    (tmp_path / "go").touch()
    done = subprocess.run([*command, "--json"], cwd=ROOT, capture_output=True, text=True)
    assert [cell["outcome"] for cell in json.loads(done.stdout)] == ["pass", "pass"]
    assert (tmp_path / "count").read_text() == "xx"
