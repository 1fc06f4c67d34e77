"""The command under `watch` runs as it would alone. These need no torch."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

WATCH = [sys.executable, "-m", "ddp_repros", "watch"]
COUNTS_SIGNALS = """
import signal, sys, time
got = []
signal.signal(int(sys.argv[1]), lambda *_: got.append(1))
print("ready", flush=True)
while not got: time.sleep(0.01)
time.sleep(0.3)
sys.exit(40 + len(got))
"""


def test_input_output_and_status_pass_through(cli):
    done = cli("watch", "--", "sh", "-c", 'cat; echo "$0" >&2; exit 7', "a  --json", input="in\n")
    assert (done.returncode, done.stdout) == (7, "in\n") and done.stderr.startswith("a  --json\n")


def test_with_json_the_commands_output_goes_to_standard_error(cli):
    done = cli("watch", "--json", "--", "sh", "-c", "echo own; kill -KILL $$")
    assert json.loads(done.stdout) == {"status": 137, "watched": {"ranks": 0, "steps": 0}, "findings": []}
    assert done.returncode == 137 and done.stderr.startswith("own\n")


def test_a_command_with_no_rank_is_no_pass(cli):
    done = cli("watch", "--", sys.executable, "-c", "pass")
    assert done.returncode == 1 and "No rank was watched" in done.stderr and "No finding" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command_which_decides(number):
    command = [*WATCH, "--", sys.executable, "-c", COUNTS_SIGNALS, str(int(number))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == 41


def test_control_c_in_a_terminal_reaches_the_command_once():
    terminal, side = pty.openpty()
    command = ["setsid", "--ctty", *WATCH, "--", sys.executable, "-c", COUNTS_SIGNALS, str(int(signal.SIGINT))]
    with subprocess.Popen(command, stdin=side, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(terminal, b"\x03")
    os.close(side)
    os.close(terminal)
    assert process.returncode == 41


def test_an_existing_sitecustomize_still_runs_and_the_path_is_the_jobs_own(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')\nVALUE = 3")
    command = [sys.executable, "-c", "import sitecustomize, sys; print(sitecustomize.VALUE, sys.path)"]
    variables = {"PYTHONPATH": str(tmp_path)}
    alone = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True).stdout
    assert cli("watch", "--", *command, env=variables).stdout == "mine\n" + alone


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "the command goes after --"),
        (["torchrun", "train.py"], "the command goes after --"),
        (["--", "no-such-launcher"], "cannot start no-such-launcher"),
        (["--", "./train.py"], "write `python ./train.py`"),
        (["--out", "train.py", "--", "true"], "not a folder"),
        (["--steps", "0", "--", "true"], "--steps"),
    ],
)
def test_a_mistake_gets_a_message(cli, tmp_path, arguments, message):
    (tmp_path / "train.py").write_text("")
    done = cli("watch", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
