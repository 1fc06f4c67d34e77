"""A script with no header runs as under plain torchrun, and the report speaks of it."""

import json
import os
from textwrap import dedent

import pytest
import scripts
from conftest import OLD

from ddp_repros.catalogue.users_script import starts_own_ranks

SPAWNS = """
import os, socket, torch, torch.distributed as dist, torch.multiprocessing as mp
def work(rank, port):
    dist.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=3)
    BODY
    dist.barrier()
if __name__ == "__main__":
    open(__file__ + ".starts", "a").write("x")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    mp.start_processes(work, (port,), nprocs=3, start_method="METHOD")
"""


@pytest.fixture
def run(cli, project, tmp_path):
    def call(*arguments, **variables):
        done = cli("run", "--stack", OLD, "--json", "-n", 3, *arguments, cwd=tmp_path, env=variables)
        return {cell["repro"]: cell for cell in json.loads(done.stdout)}, done

    return call


@pytest.mark.stack
def test_it_has_its_folder_variables_modules_and_arguments(cli, project, tmp_path, old_python):
    (tmp_path / "data.txt").write_text("7")
    (tmp_path / "tokenize.py").write_text("raise ImportError('not for the launcher')")
    for folder in ("src", "lib"):
        (tmp_path / folder).mkdir()
    for module in ("src/rank.py", "src/boot.py", "lib/mine.py"):
        (tmp_path / module).write_text("IS_MINE = 1")
    body = """
    import boot, mine, rank as own
    assert boot.IS_MINE and mine.IS_MINE and own.IS_MINE and os.environ["TORCH_MINE"] == "1"
    assert sys.argv[0] == "src/my script.py"
    assert open("data.txt").read() == sys.argv[2], "not seven"
    """
    scripts.plain(tmp_path / "src/my script.py", body)
    variables = {"PYTHONPATH": str(tmp_path / "lib"), "TORCH_MINE": "1"}
    done = cli(
        "run", "src/my script.py", "--python", old_python, "--json", "--", "--n", "8", cwd=tmp_path, env=variables
    )
    (cell,) = json.loads(done.stdout)
    assert (cell["outcome"], cell["launcher"], cell["ranks"], done.returncode) == ("fail", "torchrun", 2, 1)
    assert "AssertionError: not seven" in cell["evidence"] and '"src/my script.py:' in cell["evidence"]
    assert cell["stack"].startswith("local-") and cell["versions"]["nccl"]


@pytest.mark.stack
def test_each_way_to_end_gets_its_verdict_and_a_report_on_the_script(run, tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/steps.py").write_text("import torch.distributed as dist\ndef sync(x): dist.all_reduce(x)")
    slow = """
    from datetime import timedelta
    brief = dist.new_group(timeout=timedelta(seconds=3))
    print("saving" if rank == 0 else "waiting")
    if rank == 0: time.sleep(999)
    dist.barrier(brief)
    """
    bodies = {
        "alone.py": "import steps\nif rank == 0: steps.sync(torch.ones(1))",
        "early.py": "dist.barrier()\nif rank: os._exit(0)\ntime.sleep(0.2)\nexit()",
        "slow.py": slow,
        "term.py": "dist.barrier()\nif rank: os.kill(os.getpid(), 15)",
    }
    for name, body in bodies.items():
        scripts.plain(tmp_path / name, body)
    latin = os.fsdecode(b"caf\xe9.py")
    (tmp_path / latin).write_bytes(b"# coding: latin-1\nraise ValueError('caf\xe9')")
    (tmp_path / "absent.py").write_text("import no_such_package")
    (tmp_path / "apart.py").write_text("print('x: got=1 right=1')")
    cells, done = run(*bodies, latin, "absent.py", "apart.py", PYTHONPATH=str(tmp_path / "pkg"))

    def seen(name):
        return cells[name]["outcome"], cells[name]["evidence"].partition("\n")[0]

    assert seen("alone.py") == ("fail", "hang: rank 0 in all_reduce, rank 1 in barrier")
    assert 'rank 0 at "pkg/steps.py:2", in sync: def sync' in cells["alone.py"]["evidence"]
    assert 'rank 1 at "alone.py:10", in <module>: dist.barrier()' in cells["alone.py"]["evidence"]
    assert cells["early.py"]["outcome"] == "error" and "left before the end" in seen("early.py")[1]
    assert 'rank 0 at "slow.py:11", in <module>: if rank == 0: time.sleep(999)' in cells["slow.py"]["evidence"]
    assert seen("term.py") == ("fail", "rank 1: SIGTERM")
    assert seen("caf\\udce9.py")[0] == "fail" and seen("caf\\udce9.py")[1].endswith("ValueError: café")
    assert seen("absent.py")[0] == "error" and "no_such_package" in seen("absent.py")[1]
    assert seen("apart.py") == ("error", "no DDP ran: ranks 0, 1 shared no process group with another")
    assert done.returncode == 1 and "slow.py fails on" in done.stderr
    assert "The end of the output of rank 0:\n  saving" in done.stderr
    assert "no passing fix" not in done.stderr and "no record" not in done.stderr


@pytest.mark.stack
def test_accelerate_that_falls_back_to_one_process_each_is_no_pass(cli, project, tmp_path):
    (tmp_path / "job.py").write_text("import accelerate\naccelerate.Accelerator()")
    (cell,) = json.loads(cli("run", tmp_path / "job.py", "--launcher", "warm", "--no-confirm", "--json").stdout)
    assert cell["outcome"] == "error" and cell["evidence"].startswith("no DDP ran: accelerate fell back")


@pytest.mark.stack
def test_the_report_names_the_repro_that_diagnose_would(cli, tmp_path):
    message = "Expected to mark a variable ready only once. This error is caused by one of the following reasons"
    script = scripts.plain(tmp_path / "job.py", f"raise RuntimeError({message!r})")
    named = [
        entry["repro"] for entry in json.loads(cli("diagnose", "-", "--json", input=f"RuntimeError: {message}").stdout)
    ]
    assert f"ddp-repros show {named[0]}" in cli("run", script, "--stack", OLD).stdout


@pytest.mark.stack
def test_what_fails_only_when_forked_is_reported_as_torchrun_sees_it(run, tmp_path):
    scripts.plain(tmp_path / "job.py", "assert b'server.py' not in open('/proc/self/cmdline', 'rb').read()")
    cells, done = run("job.py", "--launcher", "warm")
    assert (cells["job.py"]["outcome"], cells["job.py"]["launcher"], done.returncode) == ("pass", "torchrun", 0)


@pytest.mark.stack
def test_a_script_that_spawns_its_ranks_runs_once_and_they_are_seen(run, tmp_path):
    for name, method, body in [
        ("fine.py", "spawn", "print('x: got=1 right=1')"),
        ("raises.py", "fork", "assert rank != 2, 'the last'"),
        ("hangs.py", "fork", "if rank: dist.all_reduce(torch.ones(1))"),
    ]:
        (tmp_path / name).write_text(SPAWNS.replace("METHOD", method).replace("BODY", body))
    cells, _ = run("fine.py", "raises.py", "hangs.py")
    assert {(cell["launcher"], cell["ranks"]) for cell in cells.values()} == {("python", 3)}
    assert [cell["outcome"] for cell in cells.values()] == ["pass", "fail", "fail"]
    assert cells["raises.py"]["evidence"].startswith("rank 2: AssertionError: the last")
    assert cells["hangs.py"]["evidence"].startswith("hang: rank 0 in barrier, ranks 1, 2 in all_reduce")
    assert [path.read_text() for path in tmp_path.glob("*.starts")] == ["x"] * 3


@pytest.mark.stack
def test_its_dependencies_are_installed_beside_the_stacks_own_pins(run, tmp_path):
    block = '# /// script\n# dependencies = ["torch>=2.5", "numpy", "iniconfig==2.0.0"]\n# ///\n'
    script = scripts.plain(tmp_path / "job.py", "import iniconfig")
    script.write_text(block + script.read_text())
    cells, done = run("job.py")
    assert (cells["job.py"]["outcome"], cells["job.py"]["versions"]["torch"]) == ("pass", "2.0.1")
    assert "asks for torch>=2.5, and ran with torch-2.0's 2.0.1" in done.stderr


def test_with_no_stack_named_it_gets_the_newest_that_its_pins_allow(cli, project, tmp_path):
    (tmp_path / "job.py").write_text('# /// script\n# dependencies = ["Torch<2.6"]\n# ///\n')
    (stack,) = json.loads(cli("run", tmp_path / "job.py", "--dry-run", "--json").stdout)["stacks"]
    assert stack["name"] == "torch-2.5"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import torch\ntorch.multiprocessing.spawn(f)", True),
        ("from torch import multiprocessing as mp\nmp.spawn(f)", True),
        ("from torch.multiprocessing import start_processes as go\ngo(f)", True),
        ("import torch.multiprocessing as mp\nenviron['RANK'] = r\nenviron['RANK']\nmp.spawn(f)", True),
        ("import multiprocessing as mp\nmp.Process(target=f)\ndist.init_process_group(rank=r)", True),
        ("import torch.multiprocessing as mp\nmain(environ['RANK']) if launched else mp.spawn(f)", False),
        ("import multiprocessing as mp\nmp.Process(target=f)\ndist.init_process_group(rank=getenv('RANK'))", False),
        ("import pexpect\npexpect.spawn('ls')  # mp.spawn(f)", False),
        ("def broken(:", False),
    ],
)
def test_which_scripts_start_their_own_ranks(source, expected):
    assert starts_own_ranks(dedent(source)) == expected


@pytest.mark.stack
def test_its_latest_run_can_be_cited_until_it_changes(cli, run, tmp_path):
    script = scripts.plain(tmp_path / "job.py", f"KEY = 'hf_{'a' * 34}'\nraise ValueError('``` @someone')")
    assert "first `ddp-repros run job.py`" in cli("cite", "job.py", cwd=tmp_path).stderr
    run("job.py", "--launcher", "warm", "--no-confirm", "--", "--rate", "a b")
    text = cli("cite", script).stdout
    assert "torchrun --nproc_per_node=2 job.py --rate 'a b'" in text and "torch: 2.0.1" in text
    assert "````python\n" in text and "hf_aaa" not in text and str(tmp_path) not in text
    assert cli("cite", script, "--short").stdout.startswith("`job.py` fails with torch 2.0.1")
    script.write_text(script.read_text() + "pass")
    assert cli("cite", script).returncode == 2
