"""Why replicas that were the same have come to differ."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import isnan

from ddp_repros.base import words
from ddp_repros.catalogue.header import Check
from ddp_repros.judge.traces import exchange
from ddp_repros.judge.traces.events import Layout, Sample, pieces
from ddp_repros.judge.traces.finding import Finding, Places, Unchecked, places_of
from ddp_repros.judge.traces.ranks import WORLD, Ranks, grouped_by

# Each sample that any rank gave at a step, with the ranks that gave its like.
Variants = list[tuple[Sample, list[int]]]
# Between tilts, for each square root of a step. Ten times what float32's rounding comes to.
_ROUNDING = 1e-6
# Local SGD that is written by hand looks like a fault until it first averages. That is expected by this step.
_AVERAGED_BY = 100
_NAMES = 4
STEP_ALIKE = "Let every rank take every step, or decide together to leave one out."


def differing(fingerprints: Sequence[str], positions: Sequence[int]) -> list[int]:
    split = [pieces(text) for text in set(fingerprints) if text]
    return [index for index in positions if len({each[index] for each in split}) > 1] if len(split) > 1 else []


@dataclass(frozen=True)
class Drift:
    layout: Layout
    # The first step after which the ranks were seen to differ, and the last after which they were seen to agree.
    step: int
    earlier: int
    # Of the parameters that differ.
    positions: list[int]
    variants: Variants
    later: list[Variants]

    @property
    def samples(self) -> list[Sample]:
        return [sample for sample, _ in self.variants]

    def differs_in(self, fingerprints: Callable[[Sample], str]) -> bool:
        return bool(differing(list(map(fingerprints, self.samples)), self.positions))

    def ranks_by(self, key: Callable[[Sample], Hashable]) -> dict[Hashable, list[int]]:
        keys = {rank: key(sample) for sample, ranks in self.variants for rank in ranks}
        return grouped_by(keys, keys.__getitem__)

    @property
    def odd_ranks(self) -> tuple[int, ...]:
        """All of them, unless most agree."""
        groups = list(self.ranks_by(lambda sample: sample.after).values())
        has_majority = 2 * len(groups[0]) > sum(map(len, groups))
        return tuple(sorted(rank for ranks in (groups[1:] if has_majority else groups) for rank in ranks))

    @property
    def comes_together_again(self) -> bool:
        for variants in self.later:
            befores, afters = ([getattr(sample, name) for sample, _ in variants] for name in ("before", "after"))
            if not differing(afters, self.positions) or (all(befores) and not differing(befores, self.positions)):
                return True
        return False

    @property
    def is_beyond_rounding(self) -> bool:
        for variants in (self.variants, *self.later):
            tilts = [sample.tilt for sample, _ in variants]
            if len(set(map(isnan, tilts))) > 1 or max(tilts) - min(tilts) > _ROUNDING * variants[0][0].step ** 0.5:
                return True
        return False

    @property
    def sentence(self) -> str:
        names = [self.layout.names[index] for index in self.positions]
        listed = ", ".join(names[:_NAMES]) + (f" and {len(names) - _NAMES} more" if len(names) > _NAMES else "")
        when = (
            f"step {self.step}" if self.step == self.earlier + 1 else f"one of steps {self.earlier + 1} to {self.step}"
        )
        return f"From {when} on, the ranks differ in {len(names)} of {len(self.layout.names)} parameters: {listed}."

    def finding(self, check: Check, cause: str, advice: str, places: Places = (), may_average: bool = False) -> Finding:
        last = self.later[-1][0][0].step if self.later else self.step
        places = places or places_of(self.samples[0].places)
        is_provisional = may_average and last < self.step + _AVERAGED_BY
        return Finding(check, (self.sentence, cause), places, self.odd_ranks, advice, is_provisional)


def _unchecked(reason: str) -> Unchecked:
    return Unchecked("replicas", f"weights differ, and {reason}")


def _of_lapse(drift: Drift) -> Finding | None:
    lapse = next((sample.lapse for sample in drift.samples if sample.lapse), None)
    if not lapse:
        return None
    if lapse["way"] == "unreduced":
        cause = f"The last backward pass before step {lapse['step']} followed a forward under no_sync: none reduced it."
        advice = "Run the last forward and backward pass before each step outside no_sync."
        return drift.finding("unreduced-step", cause, advice, places_of(lapse["places"]), may_average=True)
    # The forward's own line is looked for only once a step has gone without the wrapper.
    lapses = (sample.lapse for variants in (drift.variants, *drift.later) for sample, _ in variants if sample.lapse)
    forward = next((each["forward"] for each in lapses if each["forward"]), lapse["places"])
    cause = f"The last backward pass before step {lapse['step']} did not go through the DDP wrapper: none reduced it."
    advice = "Call the wrapper, and not the module inside it, for every forward that is trained on."
    return drift.finding("forward-past-wrapper", cause, advice, places_of(forward))


def _of_unreduced_parameters(drift: Drift, ranks: Ranks, unseen_calls: int) -> Finding | Unchecked:
    if reason := exchange.of_activations(ranks, unseen_calls):
        return _unchecked(reason)
    if set(drift.layout.wrapper_groups) - {WORLD}:
        return _unchecked("the parameters lie outside a DDP wrapper that spans only some of the ranks")
    if drift.layout.wrapper_groups:
        cause = "No DDP wrapper reduces them: they lie outside it, or were added or unfrozen after it was made."
        return drift.finding("outside-reducer", cause, "Wrap the model once it holds every trained parameter.")
    if exchange.reduces_by_hand(ranks):
        cause = "There is no DDP wrapper, and the job's own reduction leaves their gradients unequal."
        return drift.finding("no-wrapper", cause, "Reduce every gradient, and wait for that before the step.")
    if len(drift.ranks_by(lambda sample: sample.history)) > 1:
        return _unchecked("so do the optimisers' settings, with no wrapper: each rank may be a run of its own")
    cause = "There is no DDP wrapper, and nothing else was seen to reduce their gradients or to average them."
    return drift.finding("no-wrapper", cause, "Wrap the model in DDP, and train through that.", may_average=True)


def _of_settings(drift: Drift) -> Finding:
    cause = "The optimiser's settings differed between the ranks at an earlier step."
    flat = {
        id(sample): {
            (number, name): str(value) for number, group in enumerate(sample.settings) for name, value in group.items()
        }
        for sample in drift.samples
    }
    for setting in flat[id(drift.samples[0])]:
        values = drift.ranks_by(lambda sample, setting=setting: flat[id(sample)].get(setting))  # type: ignore[misc]
        if len(values) > 1:
            listed = ", ".join(f"{value} on {words.ranks(ranks)}" for value, ranks in list(values.items())[:4])
            cause = f"The optimiser's {setting[1]} is {listed}."
            break
    return drift.finding("unequal-rates", cause, "Step the scheduler on every rank, and from values that all share.")


def _despite_reduction(drift: Drift) -> Finding | Unchecked:
    was_changed = drift.differs_in(lambda sample: sample.before)
    has_unequal_state = len(drift.ranks_by(lambda sample: sample.state)) > 1 and all(
        each.before for each in drift.samples
    )
    if was_changed and drift.step == 1 and drift.is_beyond_rounding:
        advice = "Load or initialise the weights before wrapping, or alike on every rank."
        return drift.finding("unequal-start", "They differed before the first step already.", advice)
    if len(drift.ranks_by(lambda sample: sample.history)) > 1:
        return _of_settings(drift)
    # Between two samples that lie apart, a step may have gone unreduced.
    if drift.step > drift.earlier + 1 and (finding := _of_lapse(drift)):
        return finding
    if not drift.is_beyond_rounding:
        return _unchecked("by no more than rounding, as on unlike processors")
    if has_unequal_state and not was_changed:
        cause = "The weights were the same before the step, and the optimiser's state was not."
        return drift.finding("unequal-optimiser-state", cause, "Load or reset the optimiser's state on every rank.")
    if drift.differs_in(lambda sample: sample.gradients):
        cause = "The backward pass went through the wrapper, and yet the gradients differ at the step."
        advice = "Change no gradient by a value of the rank's own, and let the loss depend on every parameter."
        return drift.finding("unequal-gradients", cause, advice)
    if drift.step > drift.earlier + 1 and has_unequal_state:
        cause = "The optimiser's state differs too: some ranks changed it, or their gradients, since they last agreed."
        return drift.finding("unequal-optimiser-state", cause, "Change gradients and state alike on every rank.")
    cause = "Gradients and settings agree, so some ranks changed their weights outside the optimiser's step."
    return drift.finding("weights-changed", cause, "Load or change the weights alike on every rank.")


def explain(drift: Drift, ranks: Ranks, unseen_calls: int) -> Finding | Unchecked:
    if reason := exchange.of_weights(ranks):
        return _unchecked(reason)
    reductions = drift.ranks_by(lambda sample: sample.reductions)
    if len(reductions) > 1:
        listed = ", ".join(f"{number} on {words.ranks(who)}" for number, who in list(reductions.items())[:4])
        cause = f"Some ranks left out a step: the reductions before step {drift.step} were {listed}."
        return drift.finding("unequal-step-counts", cause, STEP_ALIKE)
    if drift.differs_in(lambda sample: sample.gradients):
        if reason := exchange.of_copies(ranks, drift.layout.shapes):
            return _unchecked(reason)
        if drift.comes_together_again:
            return _unchecked("later agree again, as under local SGD")
        if not drift.layout.groups[drift.positions[0]]:
            return _of_unreduced_parameters(drift, ranks, unseen_calls)
        if finding := _of_lapse(drift):
            return finding
        if drift.layout.has_comm_hook:
            return _unchecked("DDP has a communication hook, which may leave gradients unequal by design")
    elif not drift.layout.groups[drift.positions[0]] and (reason := exchange.of_activations(ranks, unseen_calls)):
        return _unchecked(reason)
    return _despite_reduction(drift)
