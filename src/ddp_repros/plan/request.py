"""What was asked for."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from ddp_repros.base.model import Device, Model
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.repro import Repro
from ddp_repros.machine.gpus import Gpu


class Options(Model):
    """How to run, whichever repros and stacks it is, on whichever box."""

    device: Device = "cpu"
    ranks: PositiveInt | None = None
    nodes: PositiveInt | None = None
    launcher: Literal["warm", "torchrun", "python"] | None = None
    arguments: tuple[str, ...] = ()
    timeout: PositiveFloat | None = None
    fixes: bool = True
    confirm: bool = True
    # Whether a script of the user's is watched.
    watch: bool = True
    record: bool = False
    only_missing: bool = False
    # A results file that each finished cell is added to.
    out: str | None = None
    # The stack on which the repros that allow it also run with a rank on every GPU of a large box.
    all_gpus_on: str | None = None

    def runs_as_plain_python(self, repro: Repro) -> bool:
        """Whether the script is run once, and starts its ranks itself."""
        return self.launcher == "python" or (repro.starts_own_ranks and not self.launcher)


class Request(Options):
    scripts: tuple[str, ...]
    stacks: tuple[Stack, ...]
    gpus: tuple[Gpu, ...] = ()
    # Stack name -> why this box cannot run it.
    unfit: dict[str, str] = Field(default_factory=dict)
    # A fingerprint of what else can change a verdict: variables, index settings and the harness's version.
    conditions: str = ""

    @property
    def is_large_box(self) -> bool:
        """It has more GPUs than an ordinary cell uses."""
        return len(self.gpus) > 2
