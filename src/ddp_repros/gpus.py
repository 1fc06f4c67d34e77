"""The GPUs of this box, and handing them out to cells."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from ddp_repros import paths
from ddp_repros.model import Model


class Gpu(Model):
    uuid: str
    name: str
    capability: tuple[int, int]
    driver: str
    driver_cuda: tuple[int, int]


def installed() -> list[Gpu]:
    """In the driver's order, which is PCI bus order."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [
            Gpu(
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                name=pynvml.nvmlDeviceGetName(handle),
                capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
                driver=pynvml.nvmlSystemGetDriverVersion(),
                driver_cuda=(cuda // 1000, cuda % 1000 // 10),
            )
            for handle in handles
        ]
    finally:
        pynvml.nvmlShutdown()


def allowed(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: the list ends at its first invalid entry."""
    if setting is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in map(str.strip, setting.split(",")):
        if entry.isdecimal():
            found = list(gpus[int(entry) : int(entry) + 1])
        else:
            found = [gpu for gpu in gpus if entry.startswith("GPU-") and gpu.uuid.startswith(entry)]
        if len(found) != 1:
            break
        if found[0] in chosen:
            return []
        chosen += found
    return chosen


def visible() -> list[Gpu]:
    return allowed(installed(), os.environ.get("CUDA_VISIBLE_DEVICES"))


@contextmanager
def reserve(gpus: Sequence[Gpu], count: int) -> Iterator[list[Gpu]]:
    """Wait for `count` GPUs that no other cell holds, of this run or another."""
    if not count:
        yield []
        return
    folder = paths.cache() / "gpus"
    with ExitStack() as held:
        taken: list[Gpu] = []
        # One cell gathers at a time, so that two cannot each hold half of what they need.
        with FileLock(folder / f"gather-{min(gpu.uuid for gpu in gpus)}.lock"):
            while True:
                for gpu in gpus:
                    if len(taken) < count:
                        with suppress(Timeout):
                            held.enter_context(FileLock(folder / f"{gpu.uuid}.lock", blocking=False))
                            taken.append(gpu)
                if len(taken) == count:
                    break
                held.close()
                taken.clear()
                time.sleep(0.1)
        yield taken
