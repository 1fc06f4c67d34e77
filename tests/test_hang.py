import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import scripts
from conftest import NEW, OLD
from made_up import nccl_proof

from ddp_repros.base import paths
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


def test_a_busy_rank_survives_being_looked_at_without_pause(tmp_path):
    (tmp_path / "busy.py").write_text("def down(n): return n and [down(n - 1)]\nwhile True: down(200)")
    (tmp_path / "script").write_text(str(tmp_path / "busy.py"))
    os.mkfifo(tmp_path / "0.ask")
    start = f"import sys, rank; sys.setswitchinterval(1e-5); rank.run_script({str(tmp_path)!r}, '0', [])"
    with subprocess.Popen([sys.executable, "-B", "-c", start], cwd=paths.INSTACK) as rank:
        try:
            watch, depths = hang.Watch(tmp_path, lambda: {0: rank.pid}, str), []
            deadline = time.monotonic() + 120
            while len(depths) < 2000 and rank.poll() is None and time.monotonic() < deadline:
                dump = watch.dump()
                try:
                    while True:
                        next(dump)
                        time.sleep(0.0005)
                except StopIteration as stop:
                    depths += [len(thread) for thread in stop.value[0]]
            assert rank.poll() is None
            assert len(depths) == 2000 and len(set(depths)) > 10
        finally:
            rank.kill()


def test_a_hang_in_a_folder_with_an_accent_shows_its_source_line(cli, project, tmp_path):
    (tmp_path / "données").mkdir()
    script = scripts.plain(tmp_path / "données" / "job.py", "if rank: dist.all_reduce(torch.ones(1))")
    (cell,) = json.loads(cli("run", script, "--launcher", "warm", "--json").stdout)
    assert cell["outcome"] == "fail" and "if rank: dist.all_reduce" in cell["evidence"]


@pytest.mark.parametrize(
    ("lines", "reports", "proven"),
    [
        ([1, 1, 1, 1], True, True),
        ([1, 2, 2, 2, 2], True, True),
        # Freed by its watchdog, which has not reported yet.
        ([1, 1, 1, 2], True, True),
        ([1, 1, 2, 2], True, False),
        ([1, 2, 3, 4], True, False),
        ([1, 1], True, False),
        ([1, 1, 1, 1], False, False),
    ],
)
def test_on_nccl_the_proof_is_the_watchdog_and_ranks_that_stood_still(lines, reports, proven):
    report = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=ALLREDUCE)"
    samples = [{0: [(stacks.Frame("train.py", line, "step"),)]} for line in lines]
    assert ("OpType=ALLREDUCE" in nccl_proof(samples, report if reports else "").get(0, "")) == proven
