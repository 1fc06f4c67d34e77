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
from ddp_repros.results.cell import read_cells

pytestmark = pytest.mark.stack


# Under torchrun a rank's ancestors are its supervisor, the agent and the worker.
KILL_WORKER, SLOW_LAUNCHER = "psutil.Process().parents()[2].kill()", "needs = { launcher = 'torchrun' }"


def cells_of(done):
    assert "Traceback" not in done.stderr.partition("repro ")[0]
    return {(cell["repro"], cell["fix"]): cell for cell in json.loads(done.stdout)}


def outcomes(done):
    return {key: cell["outcome"] for key, cell in cells_of(done).items()}


@pytest.mark.parametrize(("stack", "launcher"), [(OLD, "warm"), (NEW, "warm")])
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
    assert cli("run", "--stack", OLD).returncode == 0
    assert not record.everything()
    assert cli("run", "--stack", OLD, "--record").returncode == 0
    assert [cell.outcome for cell in record.everything()] == ["fail", "pass"]
    assert str(tmp_path) not in (project / "results" / "recorded" / "DDP901.json").read_text()
    assert "fixed by mend" in cli("report").stdout
    scripts.write(project, 902, extra="needs = { device = 'cuda' }")
    again = cli("run", "--stack", OLD, "--record", "--missing")
    assert (again.returncode, again.stdout) == (0, "No cell that can run here is missing from the record.\n")
    (tmp_path / "mended").touch()
    done = cli("run", "--stack", OLD, "--json")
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


def test_a_stack_that_cannot_be_built_is_an_error_and_the_others_run(cli, project):
    text = (project / "matrix.yaml").read_text()
    (project / "matrix.yaml").write_text(text.replace("stacks:\n", "stacks:\n  bad: {date: 2026-01-01, torch: 1.99}\n"))
    scripts.write(project, 901)
    done = cli("run", "--stack", "bad", "--stack", NEW, "--json")
    bad, good = json.loads(done.stdout)
    assert (bad["outcome"], good["outcome"], done.returncode) == ("error", "pass", 1)
    assert "torch==1.99" in bad["evidence"]


def test_a_stack_that_cannot_take_a_step_shows_no_failure(cli, project, tmp_path, old_python):
    (tmp_path / "sitecustomize.py").write_text("import os\nos.environ['GLOO_SOCKET_IFNAME'] = 'absent0'")
    scripts.write(project, 901, signature="{ message = 'RuntimeError' }")
    (cell,) = json.loads(cli("run", "--python", old_python, "--json", env={"PYTHONPATH": str(tmp_path)}).stdout)
    assert (cell["outcome"], cell["cause"]) == ("error", None)
    assert "healthy DDP step" in cell["evidence"]


def test_one_cells_trouble_costs_no_other_its_result(cli, project):
    scripts.write(project, 901, f"import psutil\nif not rank: {KILL_WORKER}\ntime.sleep(999)", extra=SLOW_LAUNCHER)
    scripts.write(project, 902, "raise RuntimeError('a' * 60)", signature="{ message = '(a+)+b' }")
    scripts.write(project, 903, r"raise RuntimeError('the documented failure: caf\udce9')")
    scripts.write(project, 904)
    done = cli("run", "--stack", OLD, "-n", 2, "--no-confirm", "--json")
    died, endless, *others = cells_of(done).values()
    assert (died["outcome"], died["evidence"]) == ("error", "the harness's worker died, with status -9")
    assert endless["outcome"] == "error" and "backtracks" in endless["evidence"]
    assert [cell["outcome"] for cell in others] == ["fail", "pass"]


def test_a_repro_is_shielded_from_the_variables_that_would_change_its_verdict(cli, project):
    scrubbed = ["TORCH_DISTRIBUTED_DEBUG", "ACCELERATE_USE_CPU", "PYTHONWARNINGS", "PYTHONPATH", "PET_NNODES"]
    names = [*scrubbed, "NCCL_DEBUG", "GLOO_SOCKET_IFNAME", "WORLD_SIZE"]
    right = [*[None] * len(scrubbed), "WARN", "lo", "2"]
    scripts.write(project, 901, f"print('set: got=', list(map(os.environ.get, {names})), ' right=', {right}, sep='')")
    given = dict.fromkeys(names, "default") | {"NCCL_DEBUG": "WARN"}
    assert outcomes(cli("run", "--stack", OLD, "--no-confirm", "--json", env=given)) == {("DDP901", None): "pass"}


def test_a_long_path_with_spaces_accents_and_bad_bytes_changes_no_verdict(cli, project, tmp_path):
    scripts.write(project, 901, f"list(torch.utils.data.DataLoader(range(2), num_workers=1))\n{FAILS}", extra=FIX)
    scripts.write(project, 902, "if rank: dist.all_reduce(torch.ones(1))", signature="{ hang = ['ones', 'barrier'] }")
    odd = project.rename(tmp_path / os.fsdecode("mes données ".encode() + b"\xff"))
    done = cli("run", "--stack", OLD, "--record", "--json", env={"DDP_REPROS_ROOT": str(odd), "TMPDIR": str(odd)})
    assert list(outcomes(done).values()) == ["fail", "pass", "fail"]
    stored = "".join(path.read_text() for path in odd.glob("results/recorded/*.json"))
    assert stored.count('"outcome"') == 3 and "donn" not in stored and "mes " not in stored


@pytest.mark.parametrize(("launcher", "nodes"), [("warm", 2), ("torchrun", 1)])
def test_no_port_of_a_cell_can_be_reached_from_another_host(cli, project, launcher, nodes):
    body = """
    import psutil
    own = dist.TCPStore("localhost", 0, 1, True)
    dist.barrier()
    listening = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    ours = {each.laddr.port for each in psutil.Process().net_connections() if each.status == "LISTEN"}
    ports = ours | {own.port, int(os.environ["MASTER_PORT"])}
    print(f"addresses: got={sorted({each.ip for each in listening if each.port in ports})} right=['127.0.0.1']")
    """
    scripts.write(project, 901, body, extra="needs = { health-check = false }")
    done = cli("run", "--launcher", launcher, "--nodes", nodes, "--json", env={"GLOO_SOCKET_IFNAME": "eth0"})
    assert outcomes(done) == {("DDP901", None): "pass"}


def test_a_flood_of_output_is_cut_and_its_checks_still_count(cli, project):
    flood = "for _ in range(100): sys.stdout.write('x' * 1_000_000)\n"
    scripts.write(
        project, 901, f"{flood}print('\\nv: got=2 right=1')\n{flood}print()", signature="{ wrong = 'got == 2' }"
    )
    assert outcomes(cli("run", "--stack", OLD, "--json")) == {("DDP901", None): "fail"}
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
    (cell,) = json.loads(cli("run", "--stack", OLD, "--json").stdout)
    assert (cell["outcome"], cell["failures"], cell["runs"]) == ("fail", 2, 5)


def test_four_ranks_run_the_repros_that_allow_it(cli, project):
    scripts.write(
        project, 901, "print(f'ranks: got={dist.get_world_size()} right=4')", extra="needs = { max-ranks = 8 }"
    )
    scripts.write(project, 902)
    assert list(outcomes(cli("run", "--stack", OLD, "--ranks", 4, "--json")).values()) == ["pass", "skip"]


def test_two_runs_at_once_do_not_collide(project):
    for number in range(901, 907):
        scripts.write(project, number, FAILS, extra=FIX)
    command = [sys.executable, "-m", "ddp_repros", "run", "--stack", OLD, "--record", "-n", "2"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(list((project / "results" / "runs").iterdir())) == 2
    assert [cell.outcome for cell in record.everything()] == ["fail", "pass"] * 6


def test_pytest_collects_cells_and_selects_them_with_k(project):
    scripts.write(project, 901, FAILS, extra=FIX)
    scripts.write(project, 902, "raise KeyError")
    command = [sys.executable, "-m", "pytest", "-p", "ddp_repros.plugin", "repros", "-n", "2", "-k", "DDP901"]
    command += ["--stack", OLD]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0
    assert "1 passed, 1 xfailed" in done.stdout and "fixed by mend" in done.stdout
    assert len(read_cells(next(project.glob("results/runs/*/cells.json")))) == 2


def test_gpu_matrix_with_no_gpu_stops_before_any_download(tmp_path):
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "DDP_REPROS_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "nox", "-s", "gpu_matrix"]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 1 and "cpu_matrix" in done.stderr
    assert not (tmp_path / "cache").exists()
