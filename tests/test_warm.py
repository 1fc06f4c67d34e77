"""A forked rank must look like a fresh one."""

import json

import pytest
import scripts
from conftest import NEW, OLD

pytestmark = pytest.mark.stack

UNSEEDED = """
import random, numpy
draws = [None, None]
dist.all_gather_object(draws, (torch.rand(1).item(), numpy.random.rand(), random.random()))
print(f"equal draws: got={sum(a == b for a, b in zip(*draws))} right=0")
"""


@pytest.mark.parametrize("stack", [OLD, NEW])
def test_both_launchers_give_a_rank_the_same_world(cli, project, tmp_path, stack):
    body = f"""
import json
seen = dict(os.environ, argv=sys.argv, name=__name__, path=sys.path)
json.dump(seen, open({str(tmp_path)!r} + f"/{{rank}}-{{os.getpid()}}.json", "w"))
"""
    scripts.write(project, 901, UNSEEDED + body)
    done = cli("parity", "--stack", stack)
    assert done.returncode == 0 and "0 disagreements in 1 cells" in done.stdout
    one, other = (json.loads(path.read_text()) for path in tmp_path.glob("1-*.json"))
    per_launch = {"MASTER_PORT", "TMPDIR", "TORCHELASTIC_ERROR_FILE"}
    for_the_agent = {"TORCHELASTIC_SIGNALS_TO_HANDLE"}
    assert {key for key in one | other if one.get(key) != other.get(key)} <= per_launch | for_the_agent


def test_nothing_passes_from_cell_to_cell(cli, project):
    look = """
print(f"state: got={[hasattr(torch, 'mark'), 'MARK' in os.environ, os.listdir('.')]} right={[False, False, []]}")
dist.barrier()
torch.mark, os.environ["MARK"] = 1, "1"
open("mark", "w").close()
print(f"preloaded: got={'transformers' in sys.modules} right=%s")
"""
    scripts.write(project, 901, look % True, extra="needs = { packages = ['transformers'] }")
    scripts.write(project, 902, look % False)
    scripts.write(project, 903, look % False)
    cells = json.loads(cli("run", "-n", 1, "--json").stdout)
    assert [(cell["outcome"], cell["launcher"]) for cell in cells] == [("pass", "warm")] * 3


def test_a_forked_rank_finishes_its_threads_handlers_and_objects(cli, project):
    body = """
import atexit, threading
class Last:
    def __del__(self): print("object: got=1 right=1")
last = Last()
atexit.register(print, "handler: got=1 right=1")
threading.Timer(0.2, print, ["thread: got=1 right=1"]).start()
"""
    scripts.write(project, 901, body)
    (cell,) = json.loads(cli("run", "--json").stdout)
    assert all(f"rank 1: {label}: got=1" in cell["evidence"] for label in ("object", "handler", "thread"))


def test_launchers_that_disagree_are_reported_loudly(cli, project):
    scripts.write(project, 901, "assert b'server.py' not in open('/proc/self/cmdline', 'rb').read()")
    done = cli("run", "--stack", OLD, "--json")
    assert (done.returncode, json.loads(done.stdout)[0]["outcome"]) == (1, "pass")
    assert "THE LAUNCHERS DISAGREE" in done.stderr
    assert cli("parity", "--stack", OLD).returncode == 1
