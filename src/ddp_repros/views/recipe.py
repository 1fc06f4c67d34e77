"""The shell command that repeats a recorded failure with no checkout."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from ddp_repros.catalogue.header import Node
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.repro import Repro
from ddp_repros.environments import uv
from ddp_repros.instack import old_torch
from ddp_repros.launch.for_job import nccl_host
from ddp_repros.launch.torchrun import node_flags
from ddp_repros.plan.placement import Placement, split
from ddp_repros.results.cell import Cell
from ddp_repros.results.history import Timeline


def _wrapped(*lines: Iterable[str]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))


@dataclass(frozen=True)
class Recipe:
    repro: Repro
    cell: Cell
    # None where the cell came from an environment that the matrix cannot build again.
    stack: Stack | None

    @property
    def _placement(self) -> Placement:
        needs, cell = self.repro.needs, self.cell
        nodes = tuple(node.ranks for node in needs.listed_nodes) or split(cell.ranks, cell.nodes)
        if cell.device == "cpu":
            gpus = 0
        elif cell.backend == "gloo" and not needs.backend:
            gpus = needs.gpus or 1
        else:
            gpus = max(nodes) if cell.shared_gpu else cell.ranks
        return Placement(nodes, cell.backend, gpus)

    def _variables(self, number: int) -> dict[str, str]:
        """The scripts use whatever GPUs they find, so those that the recorded run did not have are hidden."""
        place, cell = self._placement, self.cell
        if place.gpus and cell.nodes == 1 and not place.shares_gpu:
            return {}
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, place.gpus_of_nodes()[number]))}
        return variables | nccl_host(number) if cell.device == "cuda" and cell.nodes > 1 else variables

    def _launch(self, number: int, folder: str, script: str) -> list[str]:
        needs, nodes = self.repro.needs, self._placement.nodes
        own = needs.listed_nodes[number] if needs.listed_nodes else Node()
        words = [f"{name}={value}" for name, value in (self._variables(number) | needs.env | own.env).items()]
        program, *module = ["torchrun"] if needs.launcher in (None, "torchrun") else ["python", "-m", needs.launcher]
        # Old releases take only the underscore spelling.
        options = [*node_flags(number, len(nodes)), f"--nproc_per_node={nodes[number]}"]
        options += [*old_torch.launcher_flags(self.cell.versions["torch"]), *needs.launcher_args, *own.launcher_args]
        return [
            *(["env", *words] if words else []),
            folder + program,
            *module,
            *options,
            script,
            *needs.args,
            *own.args,
        ]

    def _launches(self, *before: list[str], folder: str = "") -> str:
        """`before` are the words that lead up to the launcher. Several nodes start together, each in a folder."""
        name = self.repro.path.name
        if self.cell.nodes == 1:
            return _wrapped(*before, self._launch(0, folder, name))
        commands = (
            _wrapped(*before, self._launch(number, folder and f".{folder}", f"../{name}"))
            for number in range(self.cell.nodes)
        )
        late = {number for number, node in enumerate(self.repro.needs.listed_nodes) if node.late}
        started = (
            f"({'sleep 30 && ' if number in late else ''}mkdir -p node{number} && cd node{number} && {each}) &"
            for number, each in enumerate(commands)
        )
        return "\n".join(["{", *started, "wait; }"])

    def _requirements(self, stack: Stack) -> tuple[str, ...]:
        # These libraries change course on finding one another, so a script that uses one gets the whole stack.
        return (stack if self.repro.needs.packages else stack.replace(pins={"torch": stack.pins["torch"]})).requirements

    @property
    def command(self) -> str:
        if not (stack := self.stack):
            return self._launches()
        python, options, requirements = ["--python", stack.python], uv.options(stack), self._requirements(stack)
        if not stack.nccl_requirement:
            packages = [word for requirement in requirements for word in ("--with", requirement)]
            return self._launches(["uv", "run", "--isolated", "--no-project", *python, *options], packages)
        # `uv run` installs in no defined order, and into uv's cache, where nothing may be changed afterwards.
        folder = f"./{self.repro.id.lower()}-env"
        install = ["uv", "pip", "install", "--python", folder, "--link-mode=hardlink"]
        steps = [
            shlex.join(["uv", "venv", "--no-project", "--allow-existing", *python, folder]),
            _wrapped([*install, *options], requirements),
            shlex.join([*install, "--no-deps", "--reinstall", stack.nccl_requirement]),
            self._launches(folder=f"{folder}/bin/"),
        ]
        return " &&\n".join(steps)

    def instruction(self, timeline: Timeline) -> str:
        """What to know before running the command."""
        cell = self.cell
        sentences = [f"This is the recorded failure with {timeline.versions(cell)} on {cell.setting}."]
        if not self.stack:
            sentences.append("It was recorded outside the matrix: run the command where those versions are installed.")
        elif self.stack.nccl_requirement:
            sentences.append("The command makes an environment in this folder and installs that NCCL last.")
        else:
            sentences.append("The command needs only uv, and takes no pin from the script's header.")
        if cell.label:
            sentences.append(f"On this device it is {cell.label}.")
        if cell.runs:
            sentences.append(f"It is intermittent: {cell.failures} of {cell.runs} runs failed.")
        if timeline.header.kind == "hang":
            sentences.append("It hangs; stop it with Ctrl-C.")
        return " ".join(sentences)


def choose(timeline: Timeline) -> Recipe | None:
    """Of the recorded failures: one that can be built again, whole rather than labelled, and the newest."""

    def recipe(cell: Cell) -> Recipe:
        # Under another date than the cell's, the packages with no pin would not be the cell's.
        stack = timeline.stacks.get(cell.stack)
        return Recipe(timeline.repro, cell, stack if stack and stack.date == cell.as_of else None)

    def merit(each: Recipe) -> tuple[object, ...]:
        cell = each.cell
        has_own_nccl = not (each.stack and each.stack.nccl)
        usual = has_own_nccl, cell.device == "cpu", cell.nodes == 1, cell.ranks == timeline.repro.needs.ranks
        return bool(each.stack), not cell.label, timeline.order(cell)[0], usual, cell.key

    return max(map(recipe, timeline.failures), key=merit, default=None)
