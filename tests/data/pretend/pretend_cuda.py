"""Has a rank's torch pass the CPU off as its GPUs and gloo as NCCL, so that the harness's CUDA path can be followed.

It keeps NCCL's rule that one host has each GPU once. PRETEND_FAULT breaks something: sharing, forks or many.
"""

import os

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

GPUS, FAULT = os.environ["CUDA_VISIBLE_DEVICES"].split(","), os.environ.get("PRETEND_FAULT")
real_init, current = dist.init_process_group, [0]


def on_cpu(value):
    return torch.device("cpu") if isinstance(value, torch.device) and value.type == "cuda" else value


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*map(on_cpu, args), **{key: on_cpu(value) for key, value in (kwargs or {}).items()})


def init_process_group(backend, **options):
    with open("/proc/self/cmdline") as command:
        if FAULT == "forks" and "server.py" in command.read():
            raise RuntimeError("CUDA error: initialization error")
    real_init("gloo", **options)
    if backend == "nccl":
        places = [None] * dist.get_world_size()
        dist.all_gather_object(places, (FAULT != "sharing" and os.environ.get("NCCL_HOSTID"), GPUS[current[0]]))
        if len(set(places)) < len(places):
            raise RuntimeError("Duplicate GPU detected")
        if FAULT == "many" and len(places) > 2:
            raise RuntimeError("a link between two GPUs is down")
        dist.distributed_c10d._backend = "nccl"


torch.cuda.device_count = lambda: len(GPUS)
torch.cuda.set_device = lambda device: current.insert(0, device.index)
dist.init_process_group = init_process_group
mode = OnCpu().__enter__()
