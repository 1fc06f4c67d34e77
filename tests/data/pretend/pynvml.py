"""Stands in for NVML. PRETEND_GPUS is a JSON object with count, name, capability, cuda, gibibytes and exclusive."""

import json
import os
from types import SimpleNamespace

BOX = {"count": 1, "name": "Pretend", "capability": [9, 0], "cuda": 13020, "gibibytes": 80, "exclusive": False}
BOX |= json.loads(os.environ["PRETEND_GPUS"])
NVML_COMPUTEMODE_DEFAULT, NVML_DEVICE_MIG_ENABLE = 0, 1


class NVMLError(Exception):
    pass


ANSWERS = {
    "nvmlInit": None,
    "nvmlShutdown": None,
    "nvmlSystemGetCudaDriverVersion": BOX["cuda"],
    "nvmlSystemGetDriverVersion": "1.0",
    "nvmlDeviceGetCount": BOX["count"],
    "nvmlDeviceGetName": BOX["name"],
    "nvmlDeviceGetCudaComputeCapability": BOX["capability"],
    "nvmlDeviceGetMigMode": [0, 0],
    "nvmlDeviceGetComputeMode": 3 if BOX["exclusive"] else 0,
    "nvmlDeviceGetMemoryInfo": SimpleNamespace(free=BOX["gibibytes"] << 30),
}


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetUUID(handle):
    return f"GPU-pretend{handle}"


def __getattr__(name):
    if name.startswith("NVMLError_"):
        return NVMLError
    if name not in ANSWERS:
        raise AttributeError(name)
    return lambda *_: ANSWERS[name]
