"""What torch.compile and Triton need of the machine to build kernels. No wheel brings it."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ddp_repros.base.model import Device
from ddp_repros.environments.environment import Facts


@dataclass(frozen=True)
class Lack:
    what: str
    remedy: str

    def __str__(self) -> str:
        return f"cannot compile kernels: no {self.what}. {self.remedy}"


def _has_program(names: list[str], chosen: str | None, variables: Mapping[str, str]) -> bool:
    return any(shutil.which(name, path=variables.get("PATH")) for name in ([chosen] if chosen else names))


def _linker_cache() -> str:
    ldconfig = shutil.which("ldconfig", path="/sbin")
    return subprocess.run([ldconfig, "-p"], capture_output=True, text=True, errors="replace").stdout if ldconfig else ""


def _driver_folders(variables: Mapping[str, str]) -> list[Path]:
    """Where Triton looks for the driver's library, in its order."""
    if chosen := variables.get("TRITON_LIBCUDA_PATH"):
        return [Path(chosen)]
    cached = [Path(line.split()[-1]).parent for line in _linker_cache().splitlines() if "libcuda.so" in line]
    return cached or [Path(folder) for folder in variables.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]


def _driver_library(facts: Facts, variables: Mapping[str, str]) -> Iterator[Lack]:
    folders = _driver_folders(variables)
    if not facts.meets("triton<3.6"):
        if not any((folder / "libcuda.so.1").exists() for folder in folders):
            yield Lack("libcuda.so.1 where Triton looks", "Set TRITON_LIBCUDA_PATH to the folder that holds it.")
        return
    # These releases link with -lcuda. From 3.0 the compiler's own search path serves too.
    if facts.meets("triton>=3"):
        folders += [Path(folder) for folder in variables.get("LIBRARY_PATH", "").split(os.pathsep) if folder]
    if not any((folder / "libcuda.so").exists() for folder in folders):
        remedy = "Link that name to libcuda.so.1, beside it or in a folder that TRITON_LIBCUDA_PATH names."
        yield Lack("libcuda.so", remedy)


def lacking(device: Device, facts: Facts, variables: Mapping[str, str]) -> Iterator[Lack]:
    if device == "cpu" and not _has_program(["g++"], variables.get("CXX"), variables):
        yield Lack("C++ compiler", "Install g++, or name one in CXX.")
    if device == "cuda" and not _has_program(["gcc", "clang"], variables.get("CC"), variables):
        yield Lack("C compiler", "Install gcc, or name one in CC.")
    if facts.headers and not Path(facts.headers, "Python.h").exists():
        release = ".".join(facts.python.split(".")[:2])
        yield Lack("Python.h", f"Install this Python's headers, such as the package python{release}-dev.")
    if device == "cuda":
        if "triton" in facts.packages or "pytorch-triton" in facts.packages:
            yield from _driver_library(facts, variables)
        else:
            yield Lack("Triton", "Install the triton that this torch requires.")
