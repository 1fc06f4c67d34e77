"""What a Python has installed, and what happens when it imports torch."""

from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from ddp_repros.base.errors import UserError
from ddp_repros.base.model import Model
from ddp_repros.environments.environment import Environment, Facts
from ddp_repros.environments.uv import BuildError


class OwnedFiles(Model):
    """Files that the same packages claim, described by one of them. Packages are given as `name==version`."""

    path: str
    count: int
    owners: tuple[str, ...]
    exists: bool
    writer: str | None


class Survey(Model):
    python: str
    packages: dict[str, str]
    torch_requires: tuple[str, ...]
    overlaps: tuple[OwnedFiles, ...]
    nccl_file: OwnedFiles | None


@dataclass(frozen=True)
class Installation:
    python: Path
    survey: Survey
    facts: Facts

    @property
    def nccl_requirement(self) -> str | None:
        """The NCCL wheel that torch asks for."""
        wanted = [Requirement(line) for line in self.survey.torch_requires if line.startswith("nvidia-nccl")]
        return next((f"{each.name}{each.specifier}" for each in wanted if _applies(each)), None)

    @property
    def nccl_built_for(self) -> str | None:
        """A torch that does not import cannot say, but it pins that release."""
        return self.facts.nccl_built_for or _version(self.nccl_requirement)

    @property
    def nccl_on_disk(self) -> str | None:
        return _version(self.survey.nccl_file.writer) if self.survey.nccl_file else None


def _applies(requirement: Requirement) -> bool:
    return not requirement.marker or requirement.marker.evaluate({"extra": ""})


def _version(pin: str | None) -> str | None:
    return ".".join(pin.partition("==")[2].split(".")[:3]) or None if pin else None


class _ReadOnly(Environment):
    """Uses the bytecode that is there, and writes none anywhere."""

    def variables(self) -> dict[str, str]:
        variables = super().variables() | {"PYTHONDONTWRITEBYTECODE": "1"}
        return {key: value for key, value in variables.items() if key != "PYTHONPYCACHEPREFIX"}


def inspect(python: Path) -> Installation:
    environment = _ReadOnly(python, ours=False)
    try:
        survey = Survey.model_validate_json(environment.report("survey.py"))
    except BuildError as error:
        raise UserError(str(error)) from None
    try:
        facts = environment.probe()
    except BuildError as error:
        # The survey has shown that this Python works, so it is torch that ended it.
        detail = str(error).removeprefix(str(python)).removeprefix(" is not a working Python 3.8 or later:").strip()
        facts = Facts(python=survey.python, packages=survey.packages, import_error=f"the process died: {detail}")
    return Installation(python, survey, facts)
