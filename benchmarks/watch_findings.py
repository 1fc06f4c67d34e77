"""Whether `watch` finds planted faults, with their causes, and stays quiet on healthy scripts. See docs/watch.md."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ddp_repros.base import paths
from ddp_repros.catalogue import matrix
from ddp_repros.environments import build
from ddp_repros.instack import old_torch

CASES = Path(__file__).parent / "watch_cases"
LIMIT = 240


@dataclass(frozen=True)
class Case:
    name: str
    job: str
    launcher: str = "torchrun"
    ranks: int = 2
    edits: list[list[str]] = field(default_factory=list)
    # The check that is to fire. None for a healthy case.
    finds: str | None = None
    # Text on the line that the finding should point to.
    at: str | None = None
    hangs: bool = False

    @property
    def source(self) -> str:
        text = (CASES / "jobs" / self.job).read_text()
        for old, new in self.edits:
            if text.count(old) != 1:
                raise ValueError(f"{self.name}: {old!r} occurs {text.count(old)} times")
            text = text.replace(old, new)
        return text


def cases_in(file: Path) -> list[Case]:
    return [Case(**each) for each in tomllib.loads(file.read_text())["case"]]


def launch(python: Path, torch: str, launcher: str, ranks: int) -> tuple[list[str], dict[str, str]]:
    """The start of the command, and its variables."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    meeting = ["--master_addr=127.0.0.1", f"--master_port={port}", old_torch.MONITOR_OFTEN]
    modules = {
        "python": [],
        "torchrun": ["torch.distributed.run", f"--nproc_per_node={ranks}", *meeting, *old_torch.launcher_flags(torch)],
        "accelerate": [
            "accelerate.commands.launch",
            "--multi_gpu",
            f"--num_processes={ranks}",
            f"--main_process_port={port}",
        ],
    }
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "PATH": f"{python.parent}:{os.environ['PATH']}"}
    variables["PYTHONPATH"] = f"{CASES.parent / 'on_loopback'}:{paths.INSTACK.parents[1]}"
    return [str(python), *(["-m"] if modules[launcher] else []), *modules[launcher]], os.environ | variables


def watch(case: Case, python: Path, torch: str, folder: Path) -> dict[str, Any]:
    """A job that hangs is ended once `watch` has said that it stands still."""
    (folder / "train.py").write_text(case.source)
    command, variables = launch(python, torch, case.launcher, case.ranks)
    command = [sys.executable, "-m", "ddp_repros", "watch", "--json", "--out", "traces", "--", *command, "train.py"]
    with (folder / "output.txt").open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=output)
    deadline = time.monotonic() + LIMIT
    while process.poll() is None and time.monotonic() < deadline:
        if case.hangs and "has stood still" in (folder / "output.txt").read_text(errors="replace"):
            break
        time.sleep(0.2)
    process.send_signal(signal.SIGTERM)
    return dict(json.loads(process.communicate()[0]))


def outcome(case: Case, result: dict[str, Any]) -> str:
    checks = [finding["check"] for finding in result["findings"]]
    if not case.finds and checks:
        return "false alarm"
    if not case.finds:
        return "did not run" if result["status"] or not result["watched"]["ranks"] else "quiet"
    if checks == [case.finds]:
        return "found"
    return "found, with more" if case.finds in checks else "wrong cause" if checks else "missed"


def is_on_the_line(case: Case, result: dict[str, Any]) -> bool:
    lines = {f"train.py:{number}" for number, line in enumerate(case.source.splitlines(), 1) if str(case.at) in line}
    return any(finding["where"] in lines for finding in result["findings"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases, or the scripts that they are made of; by default all")
    parser.add_argument("--set", choices=[file.stem for file in CASES.glob("*.toml")])
    parser.add_argument("--stack", help="by default the newest")
    parser.add_argument("--keep", type=Path, help="a folder for each case's script, output and traces")
    parser.add_argument("-n", type=int, default=2, help="cases at a time")
    options = parser.parse_args()
    known = matrix.load()
    stack = known.stacks[options.stack] if options.stack else known.newest

    with build.borrow(stack) as environment, tempfile.TemporaryDirectory() as scratch:

        def run(case: Case) -> tuple[str, bool]:
            folder = (options.keep or Path(scratch)) / case.name
            folder.mkdir(parents=True, exist_ok=True)
            result = watch(case, environment.python, stack.pins["torch"], folder)
            found = ", ".join(f"{each['check']} at {each['where']}" for each in result["findings"])
            print(f"{outcome(case, result):16} {case.name:44} {found}", flush=True)
            return outcome(case, result), is_on_the_line(case, result)

        for file in sorted(CASES.glob(f"{options.set or '*'}.toml")):
            cases = [case for case in cases_in(file) if not options.names or {case.name, case.job} & {*options.names}]
            with ThreadPoolExecutor(options.n) as pool:
                results = list(pool.map(run, cases))
            lines = f"{sum(hit for _, hit in results)} of {sum(bool(case.at) for case in cases)} on the expected line"
            print(f"{file.stem}: {dict(Counter(name for name, _ in results))}; {lines}", flush=True)


if __name__ == "__main__":
    main()
