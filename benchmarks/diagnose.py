"""Time `ddp-repros diagnose` against `grep -E` on a long log: python benchmarks/diagnose.py [MEGABYTES]."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GREP = "Error|Traceback|Exception|exitcode|Killed|timeout"
FAILURE = "[rank1]: RuntimeError: Invalid config blocking attribute value -2147483648\n"


def write_log(path: Path, megabytes: int) -> None:
    """Training output with a complaint that keeps returning, and the failure in the middle."""
    steps = "".join(
        f"[rank{step % 8}]: 2024-01-05 10:{step % 60:02}:00 INFO epoch {step // 999} step {step} "
        f"loss={1 / (step + 1):.6f} error_rate={step % 97 / 97:.3f} lr=3e-05 norm={step % 13}.5 tokens/s={step * 7}\n"
        + "WARNING ReadTimeoutError: shard 12, retrying\n"
        * (step % 1000 == 0)
        for step in range(10_000)
    )
    count = -(-megabytes * 10**6 // len(steps))
    with path.open("w") as log:
        for index in range(count):
            log.write(steps + FAILURE * (index == count // 2))


def measure(name: str, command: list[str]) -> tuple[float, bytes]:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{name:<10}{wall:6.2f} s elapsed {cpu:6.2f} s of CPU {usage.ru_maxrss / 1024:5.0f} MiB at the peak")
    return cpu, output


def main(megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.log")
        write_log(path, megabytes)
        print(f"{path.stat().st_size / 1e9:.2f} GB")
        grep, _ = measure("grep -E", ["grep", "-E", GREP, str(path)])
        ours, output = measure("diagnose", [sys.executable, "-m", "ddp_repros", "diagnose", str(path), "--json"])
    if [each["repro"] for each in json.loads(output)] != ["DDP005"]:
        sys.exit("diagnose missed the failure")
    print(f"diagnose runs at {grep / ours:.2f} of grep's speed, by CPU time")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
