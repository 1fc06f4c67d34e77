"""`watch` on real ranks: what it says and when, and that it does them no harm."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys
from contextlib import suppress

import pytest
from conftest import ROOT, wait_for

DATA = ROOT / "tests/data"


def line_of(text):
    lines = (DATA / "watched.py").read_text().splitlines()
    return f"train.py:{next(number for number, line in enumerate(lines, 1) if text in line)}"


def states(output):
    return sorted(line for line in output.splitlines() if line.startswith("state of"))


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_job(tmp_path, monkeypatch):
    shutil.copy(DATA / "watched.py", tmp_path / "train.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture
def start(tmp_path):
    """Gives the process, and a function that reads all that it has said so far."""
    started = []

    def call(*arguments, **variables):
        log = tmp_path / f"output-{len(started)}"
        command = [sys.executable, "-m", "ddp_repros", "watch", "--json", *map(str, arguments)]
        with log.open("w") as output:
            pipes = {"stdout": subprocess.PIPE, "stderr": output}
            started.append(subprocess.Popen(command, env=os.environ | variables, start_new_session=True, **pipes))
        return started[-1], lambda: " ".join(log.read_text().split())

    yield call
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def result_of(process):
    return json.loads(process.communicate(timeout=300)[0])


def test_a_healthy_job_ends_with_the_same_bits_whatever_befalls_the_watching(cli, old_python, tmp_path):
    alone = states(subprocess.run([old_python, "train.py"], capture_output=True, text=True, check=True).stdout)
    done = cli("watch", "--out", "traces", "--", old_python, "train.py")
    assert done.returncode == 0 and states(done.stdout) == alone and len(alone) == 2
    assert "Watched 2 ranks for 24 optimiser steps" in done.stderr and "Not checked" not in done.stderr
    assert "a loss that is scaled wrongly" in done.stderr
    stored = b"".join(file.read_bytes() for file in (tmp_path / "traces").iterdir())
    assert not any(form in stored for form in (b"1234.5", struct.pack("f", 1234.5).hex().encode()))

    for mishap, cause in {"full-disk": "File too large", "broken-hook": "TypeError"}.items():
        done = cli("watch", "--", old_python, "train.py", mishap)
        assert states(done.stdout) == alone and "after training" in done.stdout
        assert "rank 1 is no longer watched, and goes on" in done.stderr and cause in done.stderr
        assert "the watching ended before the job" in done.stderr and "No finding" in done.stderr


def test_a_finding_is_told_while_the_job_runs_and_two_nodes_share_it(start, cli, old_python, tmp_path):
    command = ["--out", "shared", "--", old_python, "train.py", "past-wrapper", "linger"]
    nodes = [start(*command, RANK=rank, STORE="store") for rank in "01"]
    where = line_of("model.module(x)")
    wait_for(lambda: all(f"forward-past-wrapper at {where}" in said() for _, said in nodes))
    (tmp_path / "go").touch()
    for process, said in nodes:
        result = result_of(process)
        (finding,) = result["findings"]
        assert (process.returncode, result["status"], result["watched"]) == (1, 0, {"ranks": 2, "steps": 24})
        assert (finding["check"], finding["where"], finding["ranks"]) == ("forward-past-wrapper", where, [0, 1])
        assert "From step 1 on" in finding["summary"] and "parameters: 1.weight" in finding["summary"]
        assert "DDP007" in finding["repros"] and "fix (" in said()
    assert f"forward-past-wrapper at {where}" in cli("diagnose", "shared").stdout
    assert [each["repro"] for each in json.loads(cli("diagnose", "shared", "--json").stdout)] == finding["repros"]

    # The earlier job's traces stay, and do not count for the next.
    done = cli("watch", "--out", "shared", "--steps", 5, "--", old_python, "train.py")
    assert done.returncode == 0 and "stopped after 5 steps" in done.stderr and "No finding" in done.stderr
    assert done.stdout.count("step of rank") <= 10 and "after training" not in done.stdout


def test_steps_stops_torchrun_with_no_failure(start, new_python):
    launcher = [new_python, "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_port=0"]
    on_loopback = f"{ROOT / 'benchmarks/on_loopback'}:{ROOT / 'src'}"
    process, said = start("--steps", 3, "--", *launcher, "train.py", PYTHONPATH=on_loopback, STORE="store")
    assert result_of(process) == {"status": 0, "watched": {"ranks": 2, "steps": 3}, "findings": []}
    assert process.returncode == 0 and "state of" not in said() and "Error" not in said()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_slow_rank_is_told_from_a_deadlock_while_both_jobs_stand_still(start, old_python, tmp_path):
    (slow, of_slow), (stuck, of_stuck) = (start("--", old_python, "train.py", way) for way in ("slow", "deadlock"))
    wait_for(lambda: "The others wait for rank 1: this is no deadlock" in of_slow())
    assert f"rank 1: idle at {line_of('time.sleep')}" in of_slow()
    assert f"rank 0: waiting in DDP's reduction of gradients at {line_of('.backward()')}" in of_slow()
    wait_for(lambda: f"deadlock at {line_of('dist.recv')}" in of_stuck())
    assert stuck.poll() is None
    (tmp_path / "go").touch()
    assert result_of(slow)["findings"] == [] and slow.returncode == 0


def test_torch_compile_makes_the_same_graphs(cli, new_python):
    command = [new_python, DATA / "compiled.py"]
    alone = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    done = cli("watch", "--", *command)
    assert "unique_graphs" in alone and done.stdout == alone
    assert done.returncode == 0 and "Watched 2 ranks for 4 optimiser steps" in done.stderr
