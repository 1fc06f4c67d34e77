"""Whether the ranks' models stay the same, and from which step they do not."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ddp_repros.base import words
from ddp_repros.judge.traces import causes, exchange
from ddp_repros.judge.traces.causes import Drift, Variants
from ddp_repros.judge.traces.events import Layout, Sample
from ddp_repros.judge.traces.finding import Finding, Results, Unchecked, places_of
from ddp_repros.judge.traces.ranks import WORLD, Ranks, grouped_by

# Once ranks have differed at this many steps, a further step keeps only a few ranks' samples.
_STEPS_IN_FULL, _FEW = 3, 4


@dataclass
class _Cohort:
    """The ranks that have one optimiser, over the same parameters."""

    layout: Layout
    ranks: set[int] = field(default_factory=set)
    steps: dict[int, dict[object, tuple[Sample, list[int]]]] = field(default_factory=dict)
    layouts: dict[int, Layout] = field(default_factory=dict)
    uneven: set[int] = field(default_factory=set)

    def add(self, rank: int, sample: Sample, layout: Layout) -> None:
        self.ranks.add(rank)
        self.layouts.setdefault(sample.step, layout)
        variants = self.steps.setdefault(sample.step, {})
        lapse = sample.lapse and sample.lapse["way"]
        key = sample.before, sample.after, sample.gradients, sample.state, sample.history, sample.reductions, lapse
        if key not in variants and len(variants) >= _FEW:
            self.uneven.add(sample.step)
            if sum(step < sample.step for step in self.uneven) >= _STEPS_IN_FULL:
                return
        variants.setdefault(key, (sample, []))[1].append(rank)

    @property
    def latest(self) -> Sample:
        return next(iter(self.steps[max(self.steps)].values()))[0]

    def compared(self) -> Iterator[tuple[int, Variants]]:
        for step, variants in sorted(self.steps.items()):
            if sum(len(ranks) for _, ranks in variants.values()) > 1:
                yield step, list(variants.values())


def _positions(layout: Layout, is_reduced: bool) -> list[int]:
    ignored = set(layout.ignored)
    return [index for index, group in enumerate(layout.groups) if bool(group) == is_reduced and index not in ignored]


def _drift(cohort: _Cohort, is_reduced: bool) -> Drift | None:
    """Among the parameters that a wrapper reduces, or among the others."""
    compared, earlier = list(cohort.compared()), 0
    for index, (step, variants) in enumerate(compared):
        layout = cohort.layouts[step]
        if len(variants) > 1:
            differing = causes.differing([sample.after for sample, _ in variants], _positions(layout, is_reduced))
            if differing:
                return Drift(layout, step, earlier, differing, variants, [later for _, later in compared[index + 1 :]])
        earlier = step
    return None


class Replicas:
    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._cohorts: dict[object, _Cohort] = {}
        # By rank and optimiser, each with its first step. A GPU's sample may come after a later layout.
        self._layouts: dict[tuple[int, str], list[tuple[int, Layout]]] = defaultdict(list)
        self._shared: dict[str, Layout] = {}
        # By optimiser and rank: its latest step that was due for a sample, and DDP's reductions until then.
        self._counts: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
        self._first_counts: dict[str, dict[int, int]] = defaultdict(dict)
        self._passed_over: set[str] = set()

    def add_layout(self, rank: int, first_step: int, layout: Layout) -> None:
        self._layouts[rank, layout.optimizer].append((first_step, self._shared.setdefault(repr(layout), layout)))

    def add_count(self, rank: int, optimizer: str, step: int, reductions: int) -> None:
        self._counts[optimizer][rank] = step, reductions
        self._first_counts[optimizer].setdefault(step, reductions)

    def add_sample(self, rank: int, sample: Sample) -> None:
        layouts = self._layouts[rank, sample.optimizer]
        layout = next((each for first, each in reversed(layouts) if first <= sample.step), layouts[-1][1])
        if layout.cohort not in self._cohorts:
            self._cohorts[layout.cohort] = _Cohort(layout)
        self._cohorts[layout.cohort].add(rank, sample, layout)

    def pass_over(self, reason: str) -> None:
        self._passed_over.add(reason)

    @property
    def unseen_calls(self) -> int:
        """How many collectives C++ has started during training."""
        counts = [
            sample.unseen_calls for c in self._cohorts.values() for v in c.steps.values() for sample, _ in v.values()
        ]
        return max(counts, default=0) - min(counts, default=0)

    @property
    def has_wrapper(self) -> bool:
        return any(layout.wrapper_groups for layout in self._shared.values())

    def data_parallel_groups(self) -> list[str]:
        """Those whose ranks are each to have data of their own."""
        if self.has_wrapper:
            return sorted({group for layout in self._shared.values() for group in layout.wrapper_groups if group})
        is_plain = self._cohorts and not (self._passed_over or exchange.of_activations(self._ranks, self.unseen_calls))
        return [WORLD] if is_plain else []

    def _behind(self, cohort: _Cohort, group: str) -> list[int]:
        """Ranks that have gone past a step of the others' without taking it."""
        name, members = cohort.layout.optimizer, self._ranks.watched_in(group)
        counts = self._counts[name]
        # A rank with an optimiser that these lack is not their like.
        others = (each for each in self._counts.values() if not cohort.ranks & each.keys())
        members = sorted(set(members).difference(*others))
        ends = {
            rank: end.counts.get(name, 0) for rank in members if (end := self._ranks[rank].end) and end.how == "end"
        }
        most, due = max(ends.values(), default=0), sorted(self._first_counts[name].items())

        def is_behind(rank: int) -> bool:
            taken = counts.get(rank, (0, 0))[0]
            following = next((reductions for step, reductions in due if step > taken), None)
            has_passed = following is not None and self._ranks[rank].reductions > following + 1
            return has_passed or ends.get(rank, most) < most

        return list(filter(is_behind, members))

    def _step_counts(self, cohort: _Cohort) -> Results:
        groups = cohort.layout.cohort[1]
        if (
            len(groups) != 1
            or exchange.of_weights(self._ranks)
            or exchange.of_copies(self._ranks, cohort.layout.shapes)
        ):
            return
        if behind := self._behind(cohort, *groups):
            taken = grouped_by(self._ranks.watched_in(*groups), lambda rank: self._ranks[rank].steps)
            tally = "; ".join(f"{words.ranks(ranks)}: {steps}" for steps, ranks in list(taken.items())[:4])
            sentence = f"There are fewer optimiser steps on {words.ranks(behind)}, after the same reductions ({tally})."
            yield Finding(
                "unequal-step-counts", (sentence,), places_of(cohort.latest.places), tuple(behind), causes.STEP_ALIKE
            )

    def _of_cohort(self, cohort: _Cohort) -> Results:
        drifts = list(filter(None, (_drift(cohort, is_reduced) for is_reduced in (False, True))))
        yield from (causes.explain(drift, self._ranks, self.unseen_calls) for drift in drifts)
        if not drifts:
            yield from self._step_counts(cohort)
            if len({sample.gradients for sample, _ in cohort.steps[max(cohort.steps)].values()}) > 1:
                yield Unchecked(
                    "replicas", "the last gradients differ between the ranks, and no weight has followed them"
                )
        if len(cohort.ranks) == 1:
            name = cohort.layout.optimizer.partition("-")[0]
            yield Unchecked("replicas", f"some ranks have an optimiser ({name}) whose like no other rank has stepped")
        if cohort.layout.ignored:
            yield Unchecked("replicas", "DDP was told to ignore some parameters")
        if "-" in cohort.latest.after:
            yield Unchecked("replicas", "some parameters are sharded or other special tensors")

    def results(self) -> Results:
        for cohort in self._cohorts.values():
            yield from self._of_cohort(cohort)
        yield from (Unchecked("replicas", reason) for reason in sorted(self._passed_over))
        if not (self._cohorts or self._passed_over):
            yield Unchecked("replicas", "no optimiser step was seen")

    @property
    def compared_steps(self) -> int:
        return max((len(list(cohort.compared())) for cohort in self._cohorts.values()), default=0)
