"""Whether this box's GPUs and driver can run a stack's CUDA build, known before the stack is downloaded."""

import re
from collections.abc import Sequence

from ddp_repros.environments import build, uv
from ddp_repros.environments.environment import Environment
from ddp_repros.gpus import Gpu
from ddp_repros.matrix import Stack

Pair = tuple[int, int]
# From which CUDA version on, the lowest and highest major capability that torch's wheels hold kernels for.
_KERNELS: list[tuple[Pair, Pair, int]] = [
    ((13, 0), (7, 5), 12),
    ((12, 8), (7, 0), 12),
    ((11, 8), (5, 0), 9),
    ((0, 0), (3, 7), 8),
]


def cuda_of(pins: Sequence[str]) -> Pair | None:
    for pin in pins:
        if found := re.match(r"nvidia-cuda-runtime(?:-cu\d+)?==(\d+)\.(\d+)|torch==.*\+cu(\d+)(\d)\b", pin):
            major, minor = filter(None, found.groups())
            return int(major), int(minor)
    return None


def _has_kernels(capability: Pair, cuda: Pair, architectures: Sequence[str]) -> bool:
    if not architectures:
        lowest, highest = next((lowest, highest) for since, lowest, highest in _KERNELS if cuda >= since)
        return lowest <= capability and capability[0] <= highest
    # Machine code runs on later GPUs of the same major; PTX (compute_) on every later one.
    built = [
        (kind, (int(major), int(minor)))
        for kind, major, minor in re.findall(r"(\w+)_(\d+)(\d)", " ".join(architectures))
    ]
    return any(each <= capability and (kind == "compute" or each[0] == capability[0]) for kind, each in built)


def mismatch(cuda: Pair | None, architectures: Sequence[str], gpus: Sequence[Gpu]) -> str | None:
    if cuda is None:
        return "this torch is not built for CUDA"
    for gpu in gpus:
        # Within one major version, an older driver runs a newer CUDA.
        if gpu.driver_cuda[0] < cuda[0]:
            return f"needs a driver for CUDA {cuda[0]}; driver {gpu.driver} has CUDA {gpu.driver_cuda[0]}"
        if not _has_kernels(gpu.capability, cuda, architectures):
            return f"this CUDA {cuda[0]}.{cuda[1]} build has no kernels for the {gpu.name}"
    return None


def why_unfit(stack: Stack, gpus: Sequence[Gpu]) -> str | None:
    try:
        if not stack.interpreter:
            return mismatch(cuda_of(build.resolve(stack)), (), gpus)
        facts = Environment(stack.interpreter, ours=False).probe()
    except uv.BuildError:
        # The build meets this again, and reports it as an error of the stack's cells.
        return None
    if facts.import_error:
        return None
    major, minor = map(int, (facts.cuda or "0.0").split(".")[:2])
    return mismatch((major, minor) if facts.cuda else None, facts.architectures, gpus)
