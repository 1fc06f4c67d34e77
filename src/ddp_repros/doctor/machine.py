"""The GPUs, memory and variables that a job started from here would get."""

import os

import pynvml

from ddp_repros.base.model import Model
from ddp_repros.machine import gpus, memory
from ddp_repros.machine.gpus import Gpu
from ddp_repros.machine.memory import Memory

VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "TRITON_LIBCUDA_PATH",
    "PATH",
    "CC",
    "CXX",
)


class Machine(Model):
    gpus: tuple[Gpu, ...] = ()
    driver_error: str | None = None
    memory: Memory
    variables: dict[str, str]

    @property
    def visible(self) -> list[Gpu]:
        return gpus.allowed(self.gpus, self.variables.get("CUDA_VISIBLE_DEVICES"))


def inspect() -> Machine:
    variables = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    machine = Machine(memory=memory.measure(), variables=variables)
    try:
        # `gpus.installed` reads a broken driver as no GPU; here the reason matters.
        pynvml.nvmlInit()
        pynvml.nvmlShutdown()
        return machine.replace(gpus=tuple(gpus.installed()))
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return machine
    except pynvml.NVMLError as error:
        return machine.replace(driver_error=str(error))
