"""Real ranks on real stacks."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import scripts
from conftest import NEW, OLD, ROOT
from scripts import FAILS, FIX

from ddp_repros.catalogue import matrix
from ddp_repros.environments import build
from ddp_repros.results import record


def cells_of(done):
    assert "Traceback" not in done.stderr.partition("repro ")[0]
    return {(cell["repro"], cell["fix"]): cell for cell in json.loads(done.stdout)}


def outcomes(done):
    return {key: cell["outcome"] for key, cell in cells_of(done).items()}


@pytest.mark.parametrize(("stack", "launcher"), [(OLD, "torchrun"), (OLD, "warm"), (NEW, "warm")])
def test_the_judge_can_say_no(cli, project, stack, launcher):
    scripts.write(project, 901, FAILS, extra=FIX)
    scripts.write(project, 902, "if rank: raise KeyError('unrelated')")
    scripts.write(project, 903, "if rank: os.kill(os.getpid(), 11)", signature="{ signal = 'SIGSEGV' }")
    scripts.write(project, 904, "sys.exit('skip: no such trainer')")
    scripts.write(project, 905, extra="needs = { packages = ['absent'] }")
    done = cli("run", "--stack", stack, "--launcher", launcher, "--no-confirm", "--json")
    assert list(outcomes(done).values()) == ["fail", "pass", "error", "fail", "skip", "skip"]
    assert done.returncode == 1
    assert cells_of(done)["DDP902", None]["evidence"].startswith("rank 1: KeyError: 'unrelated'")
    (run,) = (project / "results" / "runs").iterdir()
    assert "KeyError" in (run / stack / "DDP902" / "rank1.log").read_text()
    suite = ElementTree.parse(run / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("6", "1")


def test_only_record_writes_the_record_and_a_difference_is_confirmed(cli, project, tmp_path):
    scripts.write(project, 901, f"if not os.path.exists({str(tmp_path / 'mended')!r}):\n    {FAILS}", extra=FIX)
    assert cli("run").returncode == 0
    assert not record.everything()
    assert cli("run", "--record").returncode == 0
    assert [cell.outcome for cell in record.everything()] == ["fail", "pass"]
    assert str(tmp_path) not in (project / "results" / "recorded" / "DDP901.json").read_text()
    assert "fixed by mend" in cli("report").stdout
    scripts.write(project, 902, extra="needs = { device = 'cuda' }")
    again = cli("run", "--record", "--missing")
    assert (again.returncode, again.stdout) == (0, "No cell that can run here is missing from the record.\n")
    (tmp_path / "mended").touch()
    done = cli("run", "--json")
    assert (done.returncode, cells_of(done)["DDP901", None]["launcher"]) == (1, "torchrun")
    assert "pass, but recorded as fail" in done.stderr


def test_a_copy_of_a_repro_is_not_recorded(cli, project, tmp_path):
    (tmp_path / "copy.py").write_text(scripts.write(project, 901).read_text())
    done = cli("run", tmp_path / "copy.py", "--record")
    assert done.returncode == 2 and "only from its own file" in done.stderr


def test_a_stack_that_loads_another_nccl_is_not_recorded(cli, project, tmp_path):
    scripts.write(project, 901)
    with build.borrow(matrix.load().stacks["torch-2.3"]) as newer:
        (library,) = newer.python.parents[1].rglob("libnccl.so.2")
        done = cli("run", "--stack", OLD, "--record", "--out", tmp_path / "out.json", env={"LD_PRELOAD": str(library)})
    assert done.returncode == 1 and "loads NCCL 2.20.5 in place of its own" in done.stdout
    assert "in place of its own" in cli("merge", tmp_path / "out.json").stdout
    assert not record.everything()


def test_a_script_with_no_header_runs_under_torchrun_in_an_unchanged_environment(cli, project, tmp_path, new_python):
    (tmp_path / "data.txt").write_text("7")
    scripts.plain(tmp_path / "my script.py", "assert open('data.txt').read() == sys.argv[2], 'not seven'")
    done = cli("run", "my script.py", "--python", new_python, "--json", "--", "--n", "8", cwd=tmp_path)
    cell = cells_of(done)["my script.py", None]
    assert (cell["outcome"], cell["launcher"], cell["ranks"], done.returncode) == ("fail", "torchrun", 2, 1)
    assert "AssertionError: not seven" in cell["evidence"]
    assert cell["stack"].startswith("local-") and cell["versions"]["nccl"]


def test_a_stack_that_cannot_be_built_is_an_error_and_the_others_run(cli, project):
    text = (project / "matrix.yaml").read_text()
    (project / "matrix.yaml").write_text(text.replace("stacks:\n", "stacks:\n  bad: {date: 2026-01-01, torch: 1.99}\n"))
    scripts.write(project, 901)
    done = cli("run", "--stack", "bad", "--stack", NEW, "--json")
    bad, good = json.loads(done.stdout)
    assert (bad["outcome"], good["outcome"], done.returncode) == ("error", "pass", 1)
    assert "torch==1.99" in bad["evidence"]


def test_a_stack_that_cannot_take_a_step_shows_no_failure(cli, project, tmp_path, new_python):
    (tmp_path / "sitecustomize.py").write_text("import os\nos.environ['GLOO_SOCKET_IFNAME'] = 'absent0'")
    scripts.write(project, 901, signature="{ message = 'RuntimeError' }")
    (cell,) = json.loads(cli("run", "--python", new_python, "--json", env={"PYTHONPATH": str(tmp_path)}).stdout)
    assert (cell["outcome"], cell["cause"]) == ("error", None)
    assert "healthy DDP step" in cell["evidence"]


def test_a_flood_of_output_is_cut_and_its_checks_still_count(cli, project):
    flood = "for _ in range(100): sys.stdout.write('x' * 1_000_000)\n"
    scripts.write(
        project, 901, f"{flood}print('\\nv: got=2 right=1')\n{flood}print()", signature="{ wrong = 'got == 2' }"
    )
    assert outcomes(cli("run", "--json")) == {("DDP901", None): "fail"}
    assert sum(path.stat().st_size for path in (project / "results").rglob("*.log")) < 1_100_000


def test_an_intermittent_failure_is_k_of_n(cli, project, tmp_path):
    counter = str(tmp_path / "counter")
    body = f"""
    if rank == 0:
        open({counter!r}, 'a').write('x')
        if os.path.getsize({counter!r}) % 2 == 0:
            {FAILS}
    """
    scripts.write(project, 901, body, extra="needs = { repeats = 5 }")
    (cell,) = json.loads(cli("run", "--json").stdout)
    assert (cell["outcome"], cell["failures"], cell["runs"]) == ("fail", 2, 5)


def test_four_ranks_run_the_repros_that_allow_it(cli, project):
    scripts.write(
        project, 901, "print(f'ranks: got={dist.get_world_size()} right=4')", extra="needs = { max-ranks = 8 }"
    )
    scripts.write(project, 902)
    assert list(outcomes(cli("run", "--ranks", 4, "--json")).values()) == ["pass", "skip"]


def test_two_runs_at_once_do_not_collide(project):
    for number in range(901, 907):
        scripts.write(project, number, FAILS, extra=FIX)
    command = [sys.executable, "-m", "ddp_repros", "run", "--record", "-n", "2"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(list((project / "results" / "runs").iterdir())) == 2
    assert [cell.outcome for cell in record.everything()] == ["fail", "pass"] * 6


def test_pytest_collects_cells_and_selects_them_with_k(project):
    scripts.write(project, 901, FAILS, extra=FIX)
    scripts.write(project, 902, "raise KeyError")
    command = [sys.executable, "-m", "pytest", "-p", "ddp_repros.plugin", "repros", "-n", "2", "-k", "DDP901"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0
    assert "1 passed, 1 xfailed" in done.stdout and "fixed by mend" in done.stdout


def test_gpu_matrix_with_no_gpu_stops_before_any_download(tmp_path):
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "DDP_REPROS_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "nox", "-s", "gpu_matrix"]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 1 and "cpu_matrix" in done.stderr
    assert not (tmp_path / "cache").exists()
