"""Show that a real debugger gives the crash whose timing DDP001 forces.

    python benchmarks/debugpy_demo.py PYTHON

PYTHON is the interpreter of a stack with torch 2.3.1. debugpy goes into a temporary directory, not into that stack, and
listens on loopback only. The exit status is 0 if the debugger's crash is the tracer's and both controls are clean.
"""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

REPRO = Path(__file__).resolve().parents[1] / "repros" / "ddp001_compiled_forward.py"
DEBUGPY = "debugpy==1.8.23"
LOOPBACK = "127.0.0.1"
LIMIT_SECONDS = 600
CLEAN = "clean"


@dataclass(frozen=True)
class Scenario:
    name: str
    arguments: tuple[str, ...]
    attach: dict[str, bool] | None = None


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def connect(port: int, rank: subprocess.Popen[bytes]) -> socket.socket:
    deadline = time.monotonic() + 60
    while rank.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection((LOOPBACK, port), timeout=LIMIT_SECONDS)
        except ConnectionRefusedError:
            time.sleep(0.1)
    sys.exit("debugpy did not start to listen")


def stay_attached(connection: socket.socket, attach: dict[str, bool]) -> None:
    """Attach as an editor does over the Debug Adapter Protocol, set no breakpoint, and wait for the program's end."""

    def request(seq: int, command: str, arguments: dict[str, Any]) -> None:
        body = json.dumps({"seq": seq, "type": "request", "command": command, "arguments": arguments}).encode()
        connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    with connection, connection.makefile("rb") as stream:
        request(1, "initialize", {"adapterID": "debugpy"})
        request(2, "attach", {**attach, "subProcess": False})
        while header := stream.readline():
            stream.readline()
            message = json.loads(stream.read(int(header.partition(b":")[2])))
            if message.get("success") is False:
                sys.exit(f"debugpy refused {message['command']}: {message.get('message')}")
            if message.get("event") == "initialized":
                request(3, "configurationDone", {})
            if message.get("event") == "terminated":
                return


def describe(status: int, log: str) -> str:
    """How the rank ended: for a signal, with its Python stack from the kernel call up to DDPOptimizer's run_node."""
    if status == 0:
        return CLEAN
    if status > 0:
        errors = re.findall(r"^[\w.]*(?:Error|Exception|Failed)\b.*", log, re.MULTILINE)
        return f"exit {status}: {errors[-1] if errors else log[-300:]}"
    functions = re.findall(r'^  File ".*", line \d+ in (\S+)', log.partition("Current thread")[2], re.MULTILINE)
    depth = functions.index("run_node") + 1 if "run_node" in functions else len(functions)
    return f"{signal.Signals(-status).name} in {' < '.join(functions[:depth])}"


def run(scenario: Scenario, python: str, scratch: Path) -> str:
    port = free_port()
    debugger = ["-m", "debugpy", "--listen", f"{LOOPBACK}:{port}", "--wait-for-client"] if scenario.attach else []
    environment = os.environ | {
        "PYTHONPATH": str(scratch / "debugpy"),
        "PYTHONFAULTHANDLER": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "RANK": "0",
        "WORLD_SIZE": "1",
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "kernels"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    }
    log = scratch / "rank.log"
    with log.open("wb") as output:
        command = [python, *debugger, str(REPRO), *scenario.arguments]
        rank = subprocess.Popen(command, env=environment, cwd=scratch, stdout=output, stderr=output)
    try:
        if scenario.attach:
            stay_attached(connect(port, rank), scenario.attach)
        return describe(rank.wait(LIMIT_SECONDS), log.read_text(errors="replace"))
    finally:
        rank.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", type=os.path.abspath)
    parser.add_argument("--blocks", default="12", help="the model's size in the runs without the tracer")
    parser.add_argument("--repeats", type=int, default=3, help="how often to run under the debugger")
    options = parser.parse_args()

    unforced = ("--no-tracer", "--blocks", options.blocks)
    library_code = {"justMyCode": False}
    tracer = Scenario("the tracer, no debugger", ())
    debugger = Scenario("debugpy, justMyCode off", unforced, library_code)
    controls = [
        Scenario("no tracer, no debugger", unforced),
        Scenario("debugpy, justMyCode off, optimize_ddp off", (*unforced, "--fix", "no-ddp-optimizer"), library_code),
    ]
    user_code = Scenario("debugpy, justMyCode on", unforced, {"justMyCode": True})

    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        install = ["pip", "install", "--quiet", "--python", options.python, "--target", str(scratch / "debugpy")]
        subprocess.run([find_uv_bin(), *install, DEBUGPY], check=True)

        def show(scenario: Scenario) -> str:
            start = time.monotonic()
            ending = run(scenario, options.python, scratch)
            print(f"{scenario.name} ({time.monotonic() - start:.0f} s): {ending}", flush=True)
            return ending

        forced = show(tracer)
        debugged = {show(debugger) for _ in range(options.repeats)}
        controlled = {show(control) for control in controls}
        show(user_code)
    return 0 if forced.startswith("SIGSEGV") and debugged == {forced} and controlled == {CLEAN} else 1


if __name__ == "__main__":
    sys.exit(main())
