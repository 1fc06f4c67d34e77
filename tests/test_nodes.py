"""Several real torchrun agents on loopback."""

import itertools
import json
from pathlib import Path

import pytest
import scripts
from conftest import OLD

from ddp_repros.results import record

pytestmark = pytest.mark.stack

NAMES = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK ROLE_WORLD_SIZE"
LOOK = f"""
import json, psutil, tempfile
seen = {{name: os.environ[name] for name in {NAMES.split()}}}
seen.update(cwd=os.getcwd(), tmp=tempfile.gettempdir(), side=os.environ.get("SIDE"), argv=sys.argv[1:])
seen.update(agent=psutil.Process().parent().ppid(), role=os.environ["ROLE_NAME"])
json.dump(seen, open(os.path.join(os.environ["SEEN"], f"{{rank}}.json"), "w"))
"""


def look(cli, folder, *arguments, **options):
    folder.mkdir()
    done = cli("run", "--stack", OLD, "--json", *arguments, env={"SEEN": str(folder)}, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), [json.loads(path.read_text()) for path in sorted(folder.iterdir())]


def column(ranks, name):
    return [each[name] for each in ranks]


def test_nodes_are_agents_in_folders_of_their_own_and_the_warm_launcher_gives_the_same(cli, project, tmp_path):
    scripts.write(project, 901, LOOK, extra="needs = { max-ranks = 8 }")
    (cell,), real = look(cli, tmp_path / "real", "--nodes", 2, "--ranks", 3, "--record")
    assert (cell["nodes"], cell["ranks"], cell["launcher"]) == (2, 3, "warm-torchrun")
    assert (column(real, "GROUP_RANK"), column(real, "LOCAL_RANK")) == (["0", "0", "1"], ["0", "1", "0"])
    _, warm = look(cli, tmp_path / "warm", "--nodes", 2, "--ranks", 3, "--launcher", "warm")
    _, cold = look(cli, tmp_path / "cold", "--nodes", 2, "--ranks", 3, "--launcher", "torchrun")
    assert all(column(real, name) == column(warm, name) == column(cold, name) for name in NAMES.split())
    for ranks, name in [(cold, "agent"), *itertools.product([real, warm, cold], ["cwd", "tmp"])]:
        first, second, third = column(ranks, name)
        assert first == second != third
    look(cli, tmp_path / "one", "--ranks", 3, "--record")
    assert [cell.nodes for cell in record.everything()] == [1, 2]


def test_a_header_gives_unequal_nodes_their_own_options(cli, project, tmp_path):
    second = "{ ranks = 2, args = ['--late'], env = { SIDE = 'b' }, launcher-args = ['--max_restarts=0'] }"
    scripts.write(
        project, 901, LOOK, extra=f"needs = {{ ranks = 3, nodes = [{{ env = {{ SIDE = 'a' }} }}, {second}] }}"
    )
    (cell,), ranks = look(cli, tmp_path / "seen")
    assert (cell["outcome"], cell["nodes"]) == ("pass", 2)
    assert (column(ranks, "side"), column(ranks, "LOCAL_WORLD_SIZE")) == (["a", "b", "b"], ["1", "2", "2"])
    assert column(ranks, "argv") == [[], ["--late"], ["--late"]]


def test_a_failure_on_one_node_ends_the_job_and_is_judged(cli, project):
    scripts.write(project, 901, f"if rank:\n    {scripts.FAILS}\ntime.sleep(999)")
    refused = "needs = { nodes = [{}, { launcher-args = ['--monitor_interval=often'] }] }"
    scripts.write(project, 902, signature="{ message = 'invalid float value' }", extra=refused)
    scripts.write(project, 903, "if rank: dist.all_reduce(torch.ones(1))", signature="{ hang = ['reduce', 'barrier'] }")
    cells = json.loads(cli("run", "--stack", OLD, "--nodes", 2, "-n", 3, "--json").stdout)
    assert [cell["outcome"] for cell in cells] == ["fail"] * 3
    assert [cell["evidence"].split(":")[0] for cell in cells] == ["rank 1", "launcher", "hang"]


def test_what_a_users_script_writes_on_its_nodes_is_kept(cli, project, tmp_path):
    body = "import tempfile\nopen('out', 'w').write(str(rank))\ntempfile.mkdtemp(prefix='mine')"
    script = scripts.plain(tmp_path / "job.py", body)
    done = cli("run", script, "--stack", OLD, "--nodes", 2, env={"TMPDIR": str(tmp_path)})
    assert done.returncode == 0
    written = sorted(Path(project, "results/runs").glob("*/*/*/node*/out"))
    assert [path.read_text() for path in written] == ["0", "1"]
    assert len(list(tmp_path.glob("mine*"))) == 2
