"""The libraries that a stack can hold. One more entry in LIBRARIES adds one to the matrix, the headers and `check`."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version


@dataclass(frozen=True)
class Library:
    # On the index, and in an import.
    name: str
    # What nearly every cell that uses it would import, much of it lazily at its first step.
    modules: tuple[str, ...]
    # The other libraries that installing it brings, beside torch.
    brings: tuple[str, ...] = ()


# In the order in which a cell's versions are given.
LIBRARIES = (
    Library("torch", ("torch", "torch.distributed", "torch._dynamo", "torch.utils.checkpoint", "numpy.random")),
    Library(
        "transformers",
        (
            "transformers.trainer",
            "transformers.models.llama.modeling_llama",
            "transformers.models.gpt2.modeling_gpt2",
            "transformers.models.bert.modeling_bert",
        ),
    ),
    Library("accelerate", ("accelerate", "datasets", "torch.distributed.algorithms.ddp_comm_hooks")),
    Library("peft", ("peft",), brings=("transformers", "accelerate")),
    Library("trl", ("trl.trainer.sft_trainer", "trl.trainer.dpo_trainer"), brings=("transformers", "accelerate")),
    Library("datasets", ("datasets", "datasets.distributed")),
    Library("lightning", ("lightning.pytorch",), brings=("torchmetrics",)),
    Library("torchmetrics", ("torchmetrics",)),
    Library("torchdata", ("torchdata.stateful_dataloader",)),
)
PACKAGES = tuple(library.name for library in LIBRARIES)
# No library of its own on the index: a stack names it apart, and a cell reads its version from the loaded file.
NCCL = "nccl"


def with_those_brought(names: Iterable[str]) -> set[str]:
    found = set(names)
    return found.union(*(library.brings for library in LIBRARIES if library.name in found))


def companions(torch: Version) -> tuple[str, str]:
    """torch needs both without requiring them; before 2.3 it needs NumPy 1 and pkg_resources.packaging."""
    return ("numpy<2", "setuptools<70") if torch.release < (2, 3) else ("numpy", "setuptools")
