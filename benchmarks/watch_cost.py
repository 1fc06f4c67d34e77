"""What `watch` costs: in step time, in memory and disk, and to judge many ranks. See docs/watch.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from watch_findings import CASES, launch

from ddp_repros.catalogue import matrix
from ddp_repros.environments import build

# On later ones, DETAIL can crash DDP's constructor on gloo.
STACK = matrix.load().stacks["torch-2.3"]
# Layers, their width, and the rows of a batch. The first takes about 30 ms a step.
SMALL, DEEP, WIDE = (6, 608, 64), (60, 608, 64), (6, 1920, 64)


def run(python: Path, way: str, steps: int, model: tuple[int, int, int], out: Path) -> dict[str, float]:
    command, variables = launch(python, STACK.pins["torch"], "torchrun", 2)
    layers, width, batch = model
    command += [
        str(CASES / "steady.py"),
        f"--steps={steps}",
        f"--layers={layers}",
        f"--width={width}",
        f"--batch={batch}",
    ]
    if way == "watch":
        command = [sys.executable, "-m", "ddp_repros", "watch", "--out", str(out), "--", *command]
    if way == "DETAIL":
        variables["TORCH_DISTRIBUTED_DEBUG"] = "DETAIL"
    process = psutil.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(1)
    if process.returncode:
        raise RuntimeError(f"{way} ended with status {process.returncode}")
    disk = sum(file.stat().st_size for file in out.glob("*")) / 2
    return {**json.loads(process.stdout.read()), "own": peak / 2**20, "disk": disk / 1024}


def step_time(python: Path, scratch: Path) -> None:
    ways: dict[str, list[dict[str, float]]] = {"plain": [], "watch": [], "DETAIL": []}
    for turn in range(3):
        for way, results in ways.items():
            results.append(run(python, way, 1000, SMALL, scratch / f"{way}{turn}"))
    plain = median(each["step"] for each in ways["plain"])
    for way, results in ways.items():
        times = sorted(1000 * each["step"] for each in results)
        hooks = median(each["hooks"] / each["step"] for each in results)
        spread = f"{median(times):.1f} ms ({times[0]:.1f} to {times[-1]:.1f})"
        print(f"{way}: {spread}, {median(times) / 1000 / plain - 1:+.1%}; {hooks:.1%} in hooks")


def growth(python: Path, scratch: Path) -> None:
    sizes = {"base": (300, SMALL), "10x steps": (3000, SMALL), "10x layers": (300, DEEP), "10x width": (300, WIDE)}
    for name, (steps, model) in sizes.items():
        seen = run(python, "watch", steps, model, scratch / name)
        print(
            f"{name}: {1000 * seen['step']:.1f} ms, {seen['hooks'] / seen['step']:.1%} in hooks; a rank"
            f" {seen['megabytes']:.0f} MB, watch {seen['own']:.0f} MB; {seen['disk']:.0f} kB a rank"
        )


def _made_up(line: str, rank: int, size: int) -> str:
    """A real rank's line, as another rank of a larger job would have written it. The last rank drifts."""
    event = json.loads(line)
    if not isinstance(event, dict):
        return line
    if event["event"] == "start":
        event |= {"rank": rank, "size": size}
    if event["event"] == "pass":
        event |= {"parts": [size], "length": event["length"] * size}
    if event["event"] == "progress" and event["low"]:
        event["low"] = list(range(rank, 2048, size))
    if event["event"] == "batch":
        event["fields"] = [os.urandom(len(text) // 2).hex() for text in event["fields"]]
    if event["event"] == "sample" and rank == size - 1 and event["step"] > 500:
        event |= {"after": os.urandom(len(event["after"]) // 2).hex(), "history": 0}
    return json.dumps(event)


def many_ranks(python: Path, scratch: Path, size: int = 1024) -> None:
    run(python, "watch", 1000, (6, 64, 32), scratch / "real")
    lines = next((scratch / "real").glob("rank0-*")).read_text().splitlines()
    (scratch / "many").mkdir()
    for rank in range(size):
        text = "".join(_made_up(line, rank, size) + "\n" for line in lines)
        (scratch / "many" / f"rank{rank}-0.trace").write_text(text)
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "ddp_repros", "diagnose", scratch / "many"])
    usage = os.wait4(process.pid, 0)[2]
    seconds = time.monotonic() - started
    megabytes = sum(file.stat().st_size for file in (scratch / "many").iterdir()) / 2**20
    print(f"{size} ranks, {megabytes:.0f} MB: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB of memory")


def main() -> None:
    parts = {"step": step_time, "growth": growth, "ranks": many_ranks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default all")
    chosen = parser.parse_args().part
    with build.borrow(STACK) as environment, tempfile.TemporaryDirectory() as scratch:
        for name in [chosen] if chosen else parts:
            parts[name](environment.python, Path(scratch))


if __name__ == "__main__":
    main()
