"""Which repros and stacks a command means: those it names, or the defaults as far as the box can run them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix, repro
from ddp_repros.catalogue.matrix import Matrix, Stack
from ddp_repros.catalogue.repro import Repro
from ddp_repros.environments.environment import existing_stack
from ddp_repros.plan import shard

Fits = Callable[[Stack], bool]
# The names of the stacks on which a repro is recorded to fail.
FailingOn = Callable[[Repro], set[str]]


def _newest_first(known: Matrix) -> list[Stack]:
    return sorted(known.stacks.values(), key=lambda stack: stack.recency, reverse=True)


def _newest(known: Matrix, fits: Fits) -> Stack:
    return next((stack for stack in _newest_first(known) if not stack.repros and fits(stack)), known.newest)


def _suiting(each: Repro, known: Matrix, fits: Fits, failing_on: FailingOn) -> Stack:
    """The newest stack on which a repro is recorded to fail, or whose pins a user's script allows."""
    if not each.header:
        usual = (stack for stack in _newest_first(known) if not stack.repros and fits(stack))
        return next((s for s in usual if not any(map(s.rules_out, each.dependencies))), None) or _newest(known, fits)
    failing = failing_on(each)
    candidates = (stack for stack in _newest_first(known) if stack.name in failing and stack.takes(each.id))
    return next(filter(fits, candidates), None) or _newest(known, fits)


def stand_ins(chosen: Sequence[Stack], known: Matrix, fits: Fits) -> dict[str, Stack]:
    """For each chosen stack that the box cannot run: the newest older one of its kind that it can, if any is left."""
    found: dict[str, Stack] = {}
    for unfit in (stack for stack in _newest_first(known) if stack in chosen and not fits(stack)):
        taken = {(stack.order[0], stack.nccl) for stack in (*chosen, *found.values())}
        for stack in _newest_first(known):
            is_alike = bool(stack.nccl) == bool(unfit.nccl) and stack.repros == unfit.repros
            if is_alike and stack.order < unfit.order and (stack.order[0], stack.nccl) not in taken and fits(stack):
                found[unfit.name] = stack
                break
    return found


@dataclass(frozen=True)
class Chosen:
    repros: list[Repro]
    stacks: list[Stack]
    # The name of the newest stack that the box can run, in whichever shard it is.
    newest: str | None


@dataclass(frozen=True)
class Choice:
    """Repros and stacks, as named on a command line."""

    names: Sequence[str] = ()
    stacks: Sequence[str] = ()
    groups: Sequence[str] = ()
    python: str | None = None
    shard: str | None = None
    # Apply where no stack is named. Unlike named ones, they are suited to the box.
    default_groups: Sequence[str] = ()
    # With no stack or group at all: whether each named repro brings a stack that shows it, in place of the newest.
    by_repro: bool = True

    def _stacks(
        self, repros: Sequence[Repro], fits: Fits, failing_on: FailingOn
    ) -> tuple[list[Stack], dict[str, Stack]]:
        if self.python:
            if self.stacks or self.groups:
                raise UserError("--python names the environment, so it cannot go with --stack or --group")
            return [existing_stack(self.python)], {}
        known = matrix.load()
        if self.stacks or self.groups:
            return known.select(self.stacks, self.groups), {}
        if self.default_groups:
            chosen = known.select(groups=self.default_groups)
            return chosen, stand_ins(chosen, known, fits)
        if self.names and self.by_repro:
            return known.select(_suiting(each, known, fits, failing_on).name for each in repros), {}
        return [_newest(known, fits)], {}

    def resolve(self, fits: Fits, failing_on: FailingOn) -> Chosen:
        repros = repro.select(self.names)
        stacks, replacements = self._stacks(repros, fits, failing_on)
        usable = (stack for stack in (*stacks, *replacements.values()) if not stack.repros and fits(stack))
        newest = max(usable, key=lambda stack: stack.recency, default=None)
        if self.shard:
            # Before any stack is replaced, so that unlike boxes agree on the shares.
            repros, stacks = shard.share(repros, stacks, self.shard)
        stacks += [replacements[stack.name] for stack in stacks if stack.name in replacements]
        return Chosen(repros, sorted(stacks, key=lambda stack: stack.order), newest.name if newest else None)
