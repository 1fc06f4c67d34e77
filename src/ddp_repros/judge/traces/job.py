"""One process group's ranks: their events go in, and findings come out."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from ddp_repros.base import words
from ddp_repros.judge.traces import rows
from ddp_repros.judge.traces.collectives import Collectives
from ddp_repros.judge.traces.events import End, Kind, Layout, Sample, Stall, Start
from ddp_repros.judge.traces.finding import Finding, Results, Unchecked, places_of
from ddp_repros.judge.traces.loaders import Batch, Consumed, Pass, Progress
from ddp_repros.judge.traces.ranks import WORLD, Rank, Ranks
from ddp_repros.judge.traces.replicas import Replicas
from ddp_repros.judge.traces.waits import Standstill, Waits

# These say that replicas differ and hardly why, so any other finding about them is the cause.
_CONSEQUENCES = ("unequal-gradients", "weights-changed")
_MAX_KINDS = 1 << 14


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    unchecked: list[Unchecked]
    # The job stands still, which need not be a fault.
    standstill: Standstill | None


def _findings(results: Iterable[Finding | Unchecked]) -> list[Finding]:
    return [each for each in results if isinstance(each, Finding)]


class Job:
    def __init__(self, size: int) -> None:
        self.ranks = Ranks(size)
        self.replicas, self.collectives = Replicas(self.ranks), Collectives(self.ranks)
        self._waits = Waits(self.ranks, self.collectives)
        self.consumed: dict[int, Consumed] = defaultdict(Consumed)
        # Ranks share each kind, so that their calls can be compared by identity.
        self._kinds: dict[str, Kind] = {}
        # Kept until more is known of the data.
        self._of_rows: dict[str, list[Finding | Unchecked]] = {}

    def join(self, start: Start) -> None:
        self.ranks[start.rank] = Rank(start)

    def _add_calls(self, number: int, kinds: Iterable[int]) -> None:
        rank = self.ranks[number]
        calls = [rank.kinds[kind] for kind in kinds]
        rank.calls, rank.last_call = rank.calls + len(calls), calls[-1]
        for kind, count in Counter(calls).items():
            if kind in self.ranks.made or len(self.ranks.made) < _MAX_KINDS:
                self.ranks.made[kind] += count
            if kind.operation == "ddp_reduction":
                rank.reductions += count
        self.collectives.add(number, calls)

    def _kind(self, fields: dict[str, Any]) -> Kind:
        if len(self._kinds) > _MAX_KINDS:
            self._kinds.clear()
        if fields["shape"] is not None:
            fields["shape"] = tuple(fields["shape"])
        return self._kinds.setdefault(repr(fields), Kind(**fields))

    def _add_data(self, consumed: Consumed, event: str, fields: dict[str, Any]) -> None:
        self._of_rows.clear()
        if event == "pass":
            number = fields.pop("number")
            consumed.passes[number] = Pass(made_at=places_of(fields.pop("made_at")), **fields)
        elif event == "progress":
            number = fields.pop("number")
            consumed.passes[number].progress = Progress(**fields)
        elif "of_pass" in fields:
            batch = Batch(fields["shapes"], tuple(fields["fields"]), fields["indices"])
            consumed.passes[fields["of_pass"]].batches.append(batch)
        elif fields["fields"]:
            consumed.inputs.append(Batch(fields["shapes"], tuple(fields["fields"])))
            consumed.places = consumed.places or fields["places"]

    def _add_event(self, number: int, fields: dict[str, Any]) -> None:
        rank, event = self.ranks[number], fields.pop("event")
        if "places" in fields and event != "sample":
            fields["places"] = places_of(fields["places"])
        match event:
            case "sample":
                self.replicas.add_sample(number, Sample(**fields))
            case "count":
                self.replicas.add_count(number, **fields)
            case "steps":
                rank.steps = fields["steps"]
            case "batch" | "pass" | "progress":
                self._add_data(self.consumed[number], event, fields)
            case "kind":
                index = fields.pop("number")
                rank.kinds[index] = self._kind(fields)
            case "layout":
                self.replicas.add_layout(number, fields.pop("first_step"), Layout(**fields))
            case "group":
                self.ranks.groups[fields["name"]] = fields["ranks"]
            case "stall":
                self._waits.add(number, Stall(**fields))
            case "by-design":
                self.ranks.by_design = fields["reason"]
            case "passed-over":
                self.replicas.pass_over(fields["reason"])
            case "end":
                rank.end = End(**fields)
                rank.steps = rank.end.steps

    def add(self, rank: int, lines: list[Any]) -> None:
        for kind, run in groupby(lines, key=type):
            if kind is int:
                self._add_calls(rank, run)
            else:
                for event in run:
                    self._add_event(rank, event)

    def _data(self) -> Results:
        groups = self.replicas.data_parallel_groups()
        if not groups:
            yield Unchecked("data", "no DDP wrapper was trained, so it is not known which ranks may share rows")
        for group in groups:
            if group not in self._of_rows and len(members := self.ranks.watched_in(group)) > 1:
                self._of_rows[group] = list(
                    rows.check({rank: self.consumed[rank] for rank in members}, self.ranks.size)
                )
            yield from self._of_rows.get(group, ())

    def _gaps(self) -> Results:
        if absent := [rank for rank in self.ranks.groups[WORLD] if rank not in self.ranks]:
            yield Unchecked(words.ranks(absent), "no trace was found; on several nodes, give --out a shared folder")
        if lost := [number for number, rank in self.ranks.items() if rank.has_given_up]:
            yield Unchecked(words.ranks(lost), "the watching ended before the job, for the reason in the job's output")

    def judge(self, is_over: bool) -> Judgement:
        if self.ranks.size == 1:
            return Judgement([], [Unchecked("a job of one rank", "there is no other to compare it with")], None)
        of_calls, of_models = list(self.collectives.results()), list(self.replicas.results())
        findings, standstill = _findings(of_calls)[:1], self._waits.standstill()
        if findings and standstill and standstill.is_total:
            state = "They are deadlocked, since these calls cannot be paired."
            findings = [replace(findings[0], sentences=(*findings[0].sentences, state))]
            standstill = replace(standstill, sentences=(standstill.sentences[0], state), is_deadlock=True)
        elif standstill and not findings:
            is_fault = standstill.is_deadlock or self._waits.timed_out_at or (is_over and standstill.odd)
            findings = [standstill.finding] if is_fault else []
        drifts = _findings(of_models)
        has_cause = bool(findings) or any(each.check not in _CONSEQUENCES for each in drifts)
        # Where the collectives are out of step, so are the steps.
        following = (*_CONSEQUENCES, "unequal-step-counts") if findings else _CONSEQUENCES
        findings += [each for each in drifts if not (has_cause and each.check in following)]
        others = [*self._data(), *self._gaps()]
        unchecked = [each for each in (*of_models, *of_calls, *others) if isinstance(each, Unchecked)]
        return Judgement([*findings, *_findings(others)], unchecked, standstill)
