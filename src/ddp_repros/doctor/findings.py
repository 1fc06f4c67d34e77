"""From what was inspected to what should be repaired. Pure."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from ddp_repros.base.model import Device, Model
from ddp_repros.doctor.installation import Installation, OwnedFiles
from ddp_repros.doctor.machine import Machine
from ddp_repros.environments import cuda_builds, toolchain
from ddp_repros.machine.memory import size
from ddp_repros.results.redact import excerpt

OUT_OF_MEMORY, NCCL_CONFIG, NCCL_SYMBOL = "DDP004", "DDP005", "DDP006"
# From this release on, torch sends a config that earlier libraries reject.
UNSET_BLOCKING = (2, 17)
MEMORY_A_RANK, SHARED_MEMORY = 8 << 30, 1 << 30


class Finding(Model):
    severity: Literal["problem", "warning"]
    repro: str | None = None
    summary: str
    repair: str


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _reinstall(installation: Installation, remove: Sequence[str], install: Sequence[str]) -> str:
    python = str(installation.python)
    if "pip" in installation.survey.packages:
        steps = [python, "-m", "pip", "uninstall", "-y"], [python, "-m", "pip", "install", "--no-deps"]
    else:
        steps = (
            ["uv", "pip", "uninstall", "--python", python],
            ["uv", "pip", "install", "--python", python, "--no-deps"],
        )
    return " && ".join(
        shlex.join([*step, *names]) for step, names in zip(steps, (remove, install), strict=True) if names
    )


def _nccl_repair(installation: Installation, machine: Machine) -> str:
    if "nccl" in machine.variables.get("LD_PRELOAD", ""):
        return "Take the NCCL library out of LD_PRELOAD."
    wanted, on_disk = installation.nccl_requirement, installation.nccl_on_disk
    if not wanted or (on_disk == installation.nccl_built_for and installation.facts.nccl not in (None, on_disk)):
        return "Put torch's own NCCL first: take any other libnccl.so.2 out of LD_PRELOAD and LD_LIBRARY_PATH."
    present = sorted(name for name in installation.survey.packages if name.startswith("nvidia-nccl"))
    return _reinstall(installation, present, [wanted])


def _import(installation: Installation, machine: Machine) -> Iterator[Finding]:
    error = installation.facts.import_error
    if not error:
        return
    summary = f"import torch fails: {excerpt(error)}"
    if error.endswith("No module named 'torch'"):
        repair = "Pass the training job's Python with --python, or install torch."
        yield Finding(severity="problem", summary="torch is not installed for this Python", repair=repair)
    elif re.search(r"undefined symbol: nccl|libnccl\.so", error):
        # A missing library is what half of DDP005's fix leaves behind.
        repro = NCCL_SYMBOL if "undefined symbol" in error else NCCL_CONFIG
        yield Finding(severity="problem", repro=repro, summary=summary, repair=_nccl_repair(installation, machine))
    else:
        yield Finding(
            severity="problem", summary=summary, repair="Reinstall torch, and the package that the error names."
        )


def _nccl(installation: Installation, machine: Machine) -> Iterator[Finding]:
    loaded, built = installation.facts.nccl, installation.nccl_built_for
    found = loaded or installation.nccl_on_disk
    if not found or not built or found == built:
        return
    summary = f"NCCL {found} is {'loaded' if loaded else 'installed'}, but torch was built for {built}"
    finding = Finding(severity="warning", summary=summary, repair=_nccl_repair(installation, machine))
    if "undefined symbol: nccl" in (installation.facts.import_error or ""):
        yield finding.replace(severity="problem", repro=NCCL_SYMBOL)
    elif _release(found) < UNSET_BLOCKING <= _release(built):
        yield finding.replace(severity="problem", repro=NCCL_CONFIG, summary=f"{summary}, whose config it rejects")
    elif _release(found) < _release(built):
        yield finding.replace(repro=NCCL_SYMBOL, summary=f"{summary}; an older library may lack what torch calls")
    else:
        yield finding.replace(repair=f"None, if the newer library is meant. Otherwise: {finding.repair}")


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _overlap(files: OwnedFiles, installation: Installation) -> Finding:
    path = re.sub(r".*/(site|dist)-packages/", "", files.path)
    others = f" and {files.count - 1} more" if files.count > 1 else ""
    state = f"on disk is the copy of {files.writer or 'none of them'}" if files.exists else "the file is gone"
    summary = f"{' and '.join(files.owners)} overwrite each other's {path}{others}; {state}"
    names = sorted(set(map(_name, files.owners)))
    if all(name.startswith("nvidia-nccl") for name in names) and installation.nccl_requirement:
        repair = _reinstall(installation, names, [installation.nccl_requirement])
        return Finding(severity="warning", repro=NCCL_CONFIG, summary=summary, repair=repair)
    required = set(map(_name, installation.survey.torch_requires))
    wanted = [pin for pin in files.owners if _name(pin) in required]
    if len(wanted) == 1:
        return Finding(severity="warning", summary=summary, repair=_reinstall(installation, names, wanted))
    repair = f"Remove them all, then install the one you need: {_reinstall(installation, names, [])}"
    return Finding(severity="warning", summary=summary, repair=repair)


def _gpus(installation: Installation, machine: Machine) -> Iterator[Finding]:
    facts = installation.facts
    if machine.driver_error:
        summary = f"the NVIDIA driver does not answer: {machine.driver_error}"
        yield Finding(
            severity="problem", summary=summary, repair="Reboot, or reinstall the driver, until nvidia-smi works."
        )
    elif machine.gpus and not machine.visible:
        summary = f"CUDA_VISIBLE_DEVICES={machine.variables['CUDA_VISIBLE_DEVICES']!r} selects no GPU"
        yield Finding(severity="warning", summary=summary, repair="Unset it, or list each GPU once.")
    elif machine.visible and not facts.import_error:
        major, minor = _release(facts.cuda or "0.0")[:2]
        if reason := cuda_builds.mismatch((major, minor) if facts.cuda else None, facts.architectures, machine.visible):
            repair = "Install a build of torch for a CUDA version that this driver and GPU support, or a newer driver."
            yield Finding(severity="problem", summary=f"torch cannot use the GPUs: {reason}", repair=repair)


def _compilers(installation: Installation, machine: Machine) -> Iterator[Finding]:
    facts = installation.facts
    if facts.import_error or not facts.meets("torch>=2"):
        return
    # An activated environment has its own programs first.
    path = os.pathsep.join([str(installation.python.parent), machine.variables.get("PATH", os.defpath)])
    device: Device = "cuda" if machine.visible and facts.cuda else "cpu"
    for lack in toolchain.lacking(device, facts, machine.variables | {"PATH": path}):
        users = "torch.compile and Triton kernels" if device == "cuda" else "torch.compile"
        yield Finding(severity="warning", summary=f"no {lack.what}, so {users} cannot work", repair=lack.remedy)


def _memory(machine: Machine) -> Iterator[Finding]:
    memory, ranks = machine.memory, len(machine.visible) or 2
    repair = "Give the job more host memory (docker run --memory, sbatch --mem), or hold less, such as logits."
    if memory.oom_kills:
        summary = f"the kernel has killed {memory.oom_kills} of this cgroup's processes for lack of memory"
        yield Finding(severity="warning", repro=OUT_OF_MEMORY, summary=summary, repair=repair)
    if memory.limit is not None and memory.limit < ranks * MEMORY_A_RANK:
        summary = f"the memory limit of {size(memory.limit)} is {size(memory.limit // ranks)} a rank, at {ranks} ranks"
        yield Finding(severity="warning", repro=OUT_OF_MEMORY, summary=summary, repair=repair)
    # A tmpfs with no limit reports a size of zero.
    if memory.shared != 0 and (memory.shared_free or 0) < SHARED_MEMORY:
        state = f"has {size(memory.shared_free or 0)} free" if memory.shared else "is missing"
        summary = f"/dev/shm {state}; DataLoader workers and NCCL pass their data through it"
        repair = (
            "Enlarge it (docker run --shm-size=8g, or a memory-backed emptyDir), or delete what dead jobs left there."
        )
        yield Finding(severity="warning", summary=summary, repair=repair)


def examine(installation: Installation, machine: Machine) -> list[Finding]:
    """Problems first."""
    found = [
        *_import(installation, machine),
        *_nccl(installation, machine),
        *(_overlap(files, installation) for files in installation.survey.overlaps),
        *_gpus(installation, machine),
        *_compilers(installation, machine),
        *_memory(machine),
    ]
    return sorted(found, key=lambda finding: finding.severity != "problem")
