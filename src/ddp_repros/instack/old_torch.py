"""All that older releases of torch need done differently, by the harness and under the stack's own Python."""

from __future__ import annotations

import re
from typing import Any

# The default is 5 s up to 2.3.1.
MONITOR_OFTEN = "--monitor_interval=0.1"


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def launcher_flags(version: str) -> list[str]:
    """On Python 3.11, torch 1.x cannot parse its own default for these two. Naming an absent rank means the same."""
    return ["--redirects=9:1", "--tee=9:1"] if _release(version) < (2, 0) else []


def takes_local_address(version: str) -> bool:
    """Whether torchrun has --local_addr."""
    return _release(version) >= (2, 0)


def async_error_handling(version: str) -> str:
    """The name of a variable that torchrun sets."""
    return "NCCL_ASYNC_ERROR_HANDLING" if _release(version) < (2, 2) else "TORCH_NCCL_ASYNC_ERROR_HANDLING"


def takes_gpu_uuids(version: str) -> bool:
    """Under a UUID in CUDA_VISIBLE_DEVICES, torch 1.13's device_count() is 0."""
    return _release(version) != (1, 13)


def forget_gpu_count(torch: Any) -> None:
    """Old releases remember it, even across a fork."""
    if hasattr(torch.cuda.device_count, "cache_clear"):
        torch.cuda.device_count.cache_clear()


def options_to_serve_a_socket(version: str, store: Any) -> dict[str, bool] | None:
    """For a TCPStore that is handed its listening socket. None before 2.1, where it cannot be."""
    signature = store.__init__.__doc__ or ""
    if "master_listen_fd" not in signature:
        return None
    # Until the final 2.8, the libuv server takes none. The earlier server speaks the same protocol.
    is_early = _release(version) < (2, 8) or version.startswith(("2.8.0a", "2.8.0.dev"))
    return {"use_libuv": False} if is_early and "use_libuv" in signature else {}
