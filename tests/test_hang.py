import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import scripts
from conftest import NEW, OLD

from ddp_repros.launch import hang, stacks

HANG = {"kind": "hang", "signature": "{ hang = ['in all_reduce', 'in barrier'] }"}
SLOW = [
    "if rank: time.sleep(4)",
    "time.sleep(4)",
    "until = time.time() + 4\nwhile rank and time.time() < until: pass",
    "if rank: os.system('sleep 4')",
    "for _ in range(6): dist.all_reduce(torch.zeros(30_000_000))",
    # Asleep inside backward, which is where a rank waits for a reduction too.
    "x = torch.ones(1, requires_grad=True)\nx.register_hook(lambda _: time.sleep(4 * rank))\nx.sum().backward()",
    # Both main threads are in a collective, and a timer is about to release them.
    "import threading\nside, x = dist.new_group(), torch.ones(1)\n"
    "if rank: dist.all_reduce(x, group=side)\nelse: threading.Timer(4, dist.all_reduce, [x], {'group': side}).start()",
]


@pytest.mark.parametrize("stack", [OLD, NEW])
def test_a_hang_is_proven_with_each_ranks_stack(cli, project, stack):
    scripts.write(project, 901, "if rank: dist.all_reduce(torch.ones(1))", **HANG)
    (cell,) = json.loads(cli("run", "--stack", stack, "--json").stdout)
    assert cell["outcome"] == "fail"
    assert cell["evidence"].startswith("hang: rank 0 in barrier, rank 1 in all_reduce")


def test_slow_is_not_hung_even_with_the_cores_oversubscribed(cli, project):
    for number, body in enumerate(SLOW, 901):
        scripts.write(project, number, body, **HANG)
    scripts.write(project, 950, "if rank: dist.all_reduce(torch.ones(1))", **HANG)
    with ExitStack() as cleanup:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            cleanup.callback(cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        cells = json.loads(cli("run", "-n", 4, "--no-confirm", "--json").stdout)
    assert [cell["outcome"] for cell in cells] == ["pass"] * len(SLOW) + ["fail"]


def test_a_timeout_is_an_error_and_not_a_hang(cli, project):
    scripts.write(project, 901, "if rank: time.sleep(999)", kind="hang", signature="{ hang = ['File'] }")
    (cell,) = json.loads(cli("run", "--timeout", 3, "--no-confirm", "--json").stdout)
    assert cell["outcome"] == "error"
    assert "no proof of a hang" in cell["evidence"] and "time.sleep(999)" in cell["evidence"]


@pytest.mark.parametrize(
    ("moves", "reports", "proven"), [(False, True, True), (True, True, False), (False, False, False)]
)
def test_on_nccl_the_proof_is_the_watchdog_and_ranks_that_stood_still(tmp_path, moves, reports, proven):
    dumps = []

    class Scripted(hang.Watch):
        def dump(self):
            yield
            dumps.append({0: [(stacks.Frame("train.py", 1 + moves * len(dumps), "step"),)]})
            return dumps[-1]

    report = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=ALLREDUCE)"
    proof = Scripted(tmp_path, dict, lambda: report * (reports and len(dumps) > 3)).nccl(interval=2)

    def drive():
        yield (yield from proof)

    found = next(filter(None, (step for step, _ in zip(drive(), range(50), strict=False))), {})
    assert ("OpType=ALLREDUCE" in found.get(0, "")) == proven
