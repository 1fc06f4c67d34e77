"""Whether this box's GPUs and driver can run a stack's CUDA build, known before the stack is downloaded."""

import platform
import re
from collections.abc import Collection, Sequence

from packaging.version import Version

from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import build, store, uv
from ddp_repros.environments.environment import Environment
from ddp_repros.machine.gpus import Gpu

Pair = tuple[int, int]
# From which CUDA version on, what the x86-64 wheels of torch 1.13 to 2.16 list. None of them holds PTX.
_ARCHITECTURES: list[tuple[Pair, str]] = [
    ((13, 0), "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"),
    ((12, 8), "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"),
    ((11, 8), "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"),
    ((0, 0), "sm_37 sm_50 sm_60 sm_70 sm_75 sm_80 sm_86"),
]
# From which torch on, the CUDA of its default x86-64 wheel.
_USUAL_CUDA: list[tuple[Pair, Pair]] = [
    ((2, 15), (13, 2)),
    ((2, 11), (13, 0)),
    ((2, 8), (12, 8)),
    ((2, 7), (12, 6)),
    ((2, 5), (12, 4)),
    ((2, 1), (12, 1)),
    ((0, 0), (11, 7)),
]
# The Arm wheels', as torch 2.16 gives them for CUDA 13.
_ARM_ARCHITECTURES = "sm_80 sm_90 sm_100 sm_110 sm_120"


def cuda_of(pins: Collection[str]) -> Pair | None:
    for pin in pins:
        if found := re.match(r"nvidia-cuda-runtime(?:-cu\d+)?==(\d+)\.(\d+)|torch==.*\+cu(\d+)(\d)\b", pin):
            major, minor = filter(None, found.groups())
            return int(major), int(minor)
    return None


def _usual_architectures(cuda: Pair) -> str:
    if platform.machine() == "aarch64":
        return _ARM_ARCHITECTURES
    return next(names for since, names in _ARCHITECTURES if cuda >= since)


def _has_kernels(gpu: Gpu, cuda: Pair, architectures: str) -> bool:
    def serves(kind: str, built: Pair, suffix: str) -> bool:
        # Only a driver as new as the toolkit can compile its PTX (compute_).
        if kind == "compute" and gpu.driver_cuda < cuda:
            return False
        if suffix == "a":
            return built == gpu.capability
        # Machine code runs on later GPUs of the same major, and plain PTX on every later one.
        return built <= gpu.capability and (built[0] == gpu.capability[0] or (kind == "compute" and not suffix))

    listed = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", architectures)
    return any(serves(kind, (int(major), int(minor)), suffix) for kind, major, minor, suffix in listed)


def mismatch(cuda: Pair | None, architectures: Sequence[str], gpus: Sequence[Gpu]) -> str | None:
    """With no `architectures`, those of torch's own wheels for that CUDA."""
    if cuda is None:
        return "this torch is not built for CUDA"
    for gpu in gpus:
        # Within one major version, an older driver runs a newer CUDA.
        if gpu.driver_cuda[0] < cuda[0]:
            return f"needs a driver for CUDA {cuda[0]}; driver {gpu.driver} has CUDA {gpu.driver_cuda[0]}"
        if not _has_kernels(gpu, cuda, " ".join(architectures) or _usual_architectures(cuda)):
            return f"this CUDA {cuda[0]}.{cuda[1]} build has no kernels for the {gpu.name}"
    return None


def usual_cuda(torch: Version) -> Pair:
    return next(cuda for since, cuda in _USUAL_CUDA if torch.release >= since)


def _by_pins(stack: Stack, gpus: Sequence[Gpu], ask_index: bool) -> str | None:
    # A stack that is built needs no index, which a compute node may not reach.
    pins = store.pins(build.location(stack)) or (build.resolve(stack) if ask_index else stack.resolved)
    if not pins:
        return mismatch(usual_cuda(stack.order[0]), (), gpus)
    # A local wheel has kernels of its own choosing, and before 1.13 no pin shows CUDA. The health check decides.
    if any(re.match(r"torch @ |torch==1\.(\d|1[0-2])\.", pin) for pin in pins):
        return None
    return mismatch(cuda_of(pins), (), gpus)


def why_unfit(stack: Stack, gpus: Sequence[Gpu], ask_index: bool = True) -> str | None:
    """Without `ask_index`, a stack that is not built is taken to have torch's default wheel."""
    try:
        if not stack.interpreter:
            return _by_pins(stack, gpus, ask_index)
        facts = Environment(stack.interpreter, ours=False).facts(stack.state or "")
    except uv.BuildError:
        # The build meets this again, and reports it as an error of the stack's cells.
        return None
    if facts.import_error:
        return None
    major, minor = map(int, (facts.cuda or "0.0").split(".")[:2])
    return mismatch((major, minor) if facts.cuda else None, facts.architectures, gpus)
