"""The shell command that repeats a recorded failure with no checkout."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from ddp_repros.cell import Cell
from ddp_repros.environments import uv
from ddp_repros.launch.torchrun import bridge
from ddp_repros.matrix import Stack
from ddp_repros.repro import Repro
from ddp_repros.views.timeline import Setting, Timeline


def _is_from(cell: Cell, stack: Stack) -> bool:
    """The matrix may have been edited since the cell was recorded."""
    wanted = stack.pins | ({"nccl": stack.nccl} if stack.nccl else {})
    return (
        (cell.stack, cell.as_of) == (stack.name, stack.date)
        and f"{cell.versions.get('python')}.".startswith(f"{stack.python}.")
        and all(cell.versions.get(name, "").split("+")[0] == pin.split("+")[0] for name, pin in wanted.items())
    )


def _wrapped(*lines: Iterable[str]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))


@dataclass(frozen=True)
class Recipe:
    repro: Repro
    cell: Cell
    # None where the cell came from an environment that the matrix cannot build again.
    stack: Stack | None

    @property
    def _variables(self) -> list[str]:
        """The scripts use whatever GPUs they find, so those that the recorded run did not have are hidden."""
        needs, variables = self.repro.needs, {}
        if self.cell.device == "cpu":
            variables["CUDA_VISIBLE_DEVICES"] = ""
        elif self.cell.backend == "gloo" and not needs.backend:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(needs.gpus or 1)))
        words = [f"{name}={value}" for name, value in (variables | needs.env).items()]
        return ["env", *words] if words else []

    def _launch(self, folder: str = "") -> list[str]:
        needs = self.repro.needs
        program, *module = ["torchrun"] if needs.launcher in (None, "torchrun") else ["python", "-m", needs.launcher]
        # Old releases take only the underscore spelling.
        options = [f"--nproc_per_node={self.cell.ranks}", *bridge(self.cell.versions["torch"]), *needs.launcher_args]
        return [*self._variables, folder + program, *module, *options, self.repro.path.name, *needs.args]

    def _requirements(self, stack: Stack) -> tuple[str, ...]:
        # These libraries change course on finding one another, so a script that uses one gets the whole stack.
        return (stack if self.repro.needs.packages else stack.but(pins={"torch": stack.pins["torch"]})).requirements

    @property
    def command(self) -> str:
        if not (stack := self.stack):
            return shlex.join(self._launch())
        python, options, requirements = ["--python", stack.python], uv.options(stack), self._requirements(stack)
        if not stack.nccl_requirement:
            packages = [word for requirement in requirements for word in ("--with", requirement)]
            return _wrapped(["uv", "run", "--isolated", "--no-project", *python, *options], packages, self._launch())
        # `uv run` installs in no defined order, and into uv's cache, where nothing may be changed afterwards.
        folder = f"./{self.repro.id.lower()}-env"
        install = ["uv", "pip", "install", "--python", folder, "--link-mode=hardlink"]
        steps = [
            shlex.join(["uv", "venv", "--no-project", "--allow-existing", *python, folder]),
            _wrapped([*install, *options], requirements),
            shlex.join([*install, "--no-deps", "--reinstall", stack.nccl_requirement]),
            shlex.join(self._launch(f"{folder}/bin/")),
        ]
        return " &&\n".join(steps)

    def instruction(self, timeline: Timeline) -> str:
        """What to know before running the command."""
        cell = self.cell
        sentences = [f"This is the recorded failure with {timeline.versions(cell)} on {Setting.of(cell)}."]
        if not self.stack:
            sentences.append("It was recorded outside the matrix: run the command where those versions are installed.")
        elif self.stack.nccl_requirement:
            sentences.append("The command makes an environment in this folder and installs the old NCCL last.")
        else:
            sentences.append("The command needs only uv, and takes no pin from the script's header.")
        if cell.label:
            sentences.append(f"On this device it is {cell.label}.")
        if cell.runs:
            sentences.append(f"It is intermittent: {cell.failures} of {cell.runs} runs failed.")
        if timeline.header.kind == "hang":
            sentences.append("It hangs; stop it with Ctrl-C.")
        return " ".join(sentences)


def choose(timeline: Timeline, stacks: Iterable[Stack]) -> Recipe | None:
    """Of the recorded failures: one that can be built again, whole rather than labelled, and the newest."""
    by_name = {stack.name: stack for stack in stacks}

    def recipe(cell: Cell) -> Recipe:
        stack = by_name.get(cell.stack)
        return Recipe(timeline.repro, cell, stack if stack and _is_from(cell, stack) else None)

    def merit(each: Recipe) -> tuple[object, ...]:
        cell = each.cell
        usual = cell.device == "cpu", cell.ranks == timeline.repro.needs.ranks
        return bool(each.stack), not cell.label, timeline.order(cell)[0], usual, cell.key

    return max(map(recipe, timeline.failures), key=merit, default=None)
