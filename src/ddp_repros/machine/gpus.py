"""The GPUs of this box."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ddp_repros.base.errors import UserError
from ddp_repros.base.model import Model

# A CUDA context, NCCL's buffers and a repro's tensors, with room to spare.
MEMORY_A_RANK = 2 << 30


class Gpu(Model):
    uuid: str
    name: str
    capability: tuple[int, int]
    driver: str
    driver_cuda: tuple[int, int]
    # CUDA's number for it under CUDA_DEVICE_ORDER=PCI_BUS_ID, where that is certain.
    index: int | None = None
    # In MIG mode, its instances' names by UUID.
    instances: dict[str, str] | None = None
    # Its compute mode admits one process.
    exclusive: bool = False
    # How many of a repro's ranks fit the memory that was free when the run began.
    places: int = 1


def _is_exclusive(handle: Any) -> bool:
    import pynvml

    with suppress(pynvml.NVMLError_NotSupported):
        return bool(pynvml.nvmlDeviceGetComputeMode(handle) != pynvml.NVML_COMPUTEMODE_DEFAULT)
    return False


def _places(handle: Any) -> int:
    import pynvml

    # A GPU that shares the host's memory gives no figure, and one in MIG mode only to root.
    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        return max(1, int(pynvml.nvmlDeviceGetMemoryInfo(handle).free) // MEMORY_A_RANK)
    return 1


def _instances(handle: Any) -> dict[str, str] | None:
    import pynvml

    try:
        if pynvml.nvmlDeviceGetMigMode(handle)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return None
    found = {}
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            found[pynvml.nvmlDeviceGetUUID(instance)] = pynvml.nvmlDeviceGetName(instance)
    return found


def installed() -> list[Gpu]:
    """Those this process may open, in PCI bus order. Under a device cgroup, CUDA and Slurm number just these."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        handles = []
        for number in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError_NoPermission):
                handles.append(pynvml.nvmlDeviceGetHandleByIndex(number))
        instances = list(map(_instances, handles))
        return [
            Gpu(
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                name=pynvml.nvmlDeviceGetName(handle),
                capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
                driver=pynvml.nvmlSystemGetDriverVersion(),
                driver_cuda=(cuda // 1000, cuda % 1000 // 10),
                # One GPU in MIG mode changes how CUDA numbers them all.
                index=index if all(each is None for each in instances) else None,
                instances=instances[index],
                exclusive=_is_exclusive(handle),
                places=_places(handle) if instances[index] is None else 1,
            )
            for index, handle in enumerate(handles)
        ]
    finally:
        pynvml.nvmlShutdown()


def _devices(gpu: Gpu) -> list[Gpu]:
    """What CUDA can run on: the GPU, or in MIG mode its instances."""
    if gpu.instances is None:
        return [gpu]
    return [gpu.replace(uuid=uuid, name=name, instances=None) for uuid, name in gpu.instances.items()]


def _named(gpus: Sequence[Gpu], entry: str) -> list[Gpu]:
    if entry.startswith("MIG-"):
        return [device for gpu in gpus for device in _devices(gpu) if device.uuid.startswith(entry)]
    # As strtoul does, CUDA ignores what follows a number.
    if number := re.match(r"\+?[0-9]+", entry):
        found = gpus[int(number[0]) : int(number[0]) + 1]
    else:
        found = [gpu for gpu in gpus if entry.startswith("GPU-") and gpu.uuid.startswith(entry)]
    return [device for gpu in found for device in _devices(gpu)[:1]]


def _listed(gpus: Sequence[Gpu], setting: str) -> list[Gpu]:
    """The list ends at its first invalid or ambiguous entry, and a repeated one voids it."""
    chosen: list[Gpu] = []
    for entry in setting.split(","):
        found = _named(gpus, entry.strip())
        if len(found) != 1:
            break
        if found[0] in chosen:
            return []
        chosen += found
    return chosen


def allowed(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """The devices to use under this CUDA_VISIBLE_DEVICES."""
    chosen = [device for gpu in gpus for device in _devices(gpu)] if setting is None else _listed(gpus, setting)
    # A process cannot count on seeing a second MIG instance, so one serves only as a one-GPU box.
    return [gpu for gpu in chosen if not gpu.uuid.startswith("MIG-")] or chosen[:1]


def visible() -> list[Gpu]:
    import pynvml

    try:
        return allowed(installed(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    except pynvml.NVMLError as error:
        raise UserError(f"the NVIDIA driver cannot describe its GPUs: {error}; see nvidia-smi") from None
