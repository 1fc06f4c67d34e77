"""What older releases of torch need done differently at a launch. Each function takes torch's version."""

from collections.abc import Sequence

from packaging.version import Version

from ddp_repros.machine.gpus import Gpu

# The default is 5 s up to 2.3.1.
MONITOR_OFTEN = "--monitor_interval=0.1"


def _is_before(torch: str, *release: int) -> bool:
    return Version(torch).release < release


def launcher_flags(torch: str) -> list[str]:
    """On Python 3.11, torch 1.x cannot parse its own default for these two. Naming an absent rank means the same."""
    return ["--redirects=9:1", "--tee=9:1"] if _is_before(torch, 2) else []


def address_flags(torch: str, address: str) -> list[str]:
    """Without this, a dynamic rendezvous gives the ranks the host's name, and serves their store there."""
    return [] if _is_before(torch, 2) else [f"--local_addr={address}"]


def async_error_handling(torch: str) -> str:
    """The name of a variable that torchrun sets."""
    return "NCCL_ASYNC_ERROR_HANDLING" if _is_before(torch, 2, 2) else "TORCH_NCCL_ASYNC_ERROR_HANDLING"


def gpu_selectors(torch: str, gpus: Sequence[Gpu]) -> tuple[str, ...]:
    """For a cell's CUDA_VISIBLE_DEVICES, beside CUDA_DEVICE_ORDER=PCI_BUS_ID."""
    # A UUID cannot mean another GPU, but under one torch 1.13's device_count() is 0.
    by_index = Version(torch).release[:2] == (1, 13) and all(gpu.index is not None for gpu in gpus)
    return tuple(str(gpu.index) if by_index else gpu.uuid for gpu in gpus)
