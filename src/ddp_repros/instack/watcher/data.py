"""The first rows that a rank trains on, and the first passes of each of its loaders."""

from __future__ import annotations

import operator
import weakref
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

import torch

from ddp_repros.instack.watcher import LOW_INDICES, callers, prints, samplers
from ddp_repros.instack.watcher.hooks import Around
from ddp_repros.instack.watcher.prints import Arrivals, Rows
from ddp_repros.instack.watcher.trace import Trace

# Fingerprints are taken of this much of the model's inputs, and of each pass.
ROWS, BATCHES = 2048, 128
PASSES, LOADERS = 3, 16


# Where each loader was made, which may be before the process group.
made_at: weakref.WeakKeyDictionary[Any, tuple[callers.Place, ...]] = weakref.WeakKeyDictionary()


def _numbers(index: Any) -> list[int] | None:
    try:
        return list(map(operator.index, index if isinstance(index, (list, tuple, range)) else [index]))
    except TypeError:
        return None


class _Allowance:
    def __init__(self) -> None:
        self._rows = self._batches = 0

    def take(self, batch: object) -> Rows | None:
        if self._rows >= ROWS or self._batches >= BATCHES or prints.is_capturing():
            return None
        return Rows(batch)

    def spend(self, rows: Rows) -> None:
        self._rows += rows.shape[0] if rows.shape else 1
        self._batches += 1


class _Pass:
    """One run through a loader."""

    def __init__(self, number: int, loader: str, batches_due: int | None) -> None:
        self.number, self.loader, self.batches_due = number, loader, batches_due
        self.allowance = _Allowance()
        # Workers are given their indices some batches ahead.
        self.ahead: deque[list[int] | None] = deque(maxlen=4096)
        self.low: list[int] = []
        self.batches = self.drawn = self.evaluated = 0
        # The rank's backward passes and steps at its first batch.
        self.start = 0, 0
        self.is_complete = False


class Data:
    def __init__(self, trace: Trace, arrivals: Arrivals) -> None:
        self._trace, self._arrivals = trace, arrivals
        self._passes: weakref.WeakKeyDictionary[Any, _Pass] = weakref.WeakKeyDictionary()
        self._seen: Counter[str] = Counter()
        self._inputs = _Allowance()
        self._trained: list[Rows] = []
        # The pass whose latest batch no forward has followed yet.
        self._fresh: _Pass | None = None
        self.backwards = self.steps = self.optimizers = 0

    def of_inputs(self, inputs: object) -> Rows | None:
        self._fresh = None
        return self._inputs.take(inputs)

    def on_evaluation(self) -> None:
        if self._fresh:
            self._fresh.evaluated += 1
        self._fresh = None

    def trained_on(self, inputs: Sequence[Rows]) -> None:
        self._trained += inputs

    def after_backward(self) -> None:
        self.backwards += 1
        if self._trained:
            inputs, self._trained = self._trained[:8], []
            self._inputs.spend(inputs[0])
            self._note_batch(inputs, places=callers.places())

    def _note_batch(self, parts: Sequence[Rows], **facts: object) -> None:
        def note() -> None:
            fields = [text for rows in parts for text in rows.texts()]
            self._trace.note("batch", shapes=[rows.shape for rows in parts], fields=fields, **facts)

        self._arrivals.then([copy for rows in parts for copy in rows.copies], note)

    def begin_pass(self, iterator: Any, loader: Any) -> None:
        self._passes.pop(iterator, None)
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        frames = callers.outside_torch()
        # A loader that is made anew for each epoch is the same one.
        site = [callers.place_of(frame)[1:] for _, frame in zip(range(4), frames)], type(loader.dataset).__name__
        name = prints.digest(repr(site).encode())
        # Two that are begun together, as by `zip`, are not.
        name += "+" * sum(each.loader.startswith(name) and not each.batches for each in self._passes.values())
        if self._seen[name] >= PASSES or sum(self._seen.values()) >= PASSES * LOADERS:
            return
        try:
            description = samplers.describe(loader.dataset, sampler)
        except Exception:
            # A data set is free to refuse `len`, and its indices can be anything.
            description = {"samplers": [type(sampler).__name__]}
        self._seen[name] += 1
        current = self._passes[iterator] = _Pass(sum(self._seen.values()), name, description.pop("batches_due", None))
        places = callers.places()
        description.update(places=places, made_at=made_at.get(loader, places))
        self._trace.note("pass", number=current.number, loader=name, **description)

    def on_index(self, iterator: Any) -> Around:
        if current := self._passes.get(iterator):
            current.ahead.append(_numbers((yield)))

    def on_batch(self, iterator: Any) -> Around:
        if not (current := self._passes.get(iterator)):
            return
        try:
            batch = yield
        except GeneratorExit:
            # It has run out, unless it failed on a batch that it had the indices of.
            if not (current.is_complete or any(current.ahead)):
                current.is_complete = True
                self._note_progress(current)
            raise
        self._take(current, batch, current.ahead.popleft() if current.ahead else None)

    def _take(self, current: _Pass, batch: object, indices: list[int] | None) -> None:
        if not current.batches:
            current.start = self.backwards, self.steps
        current.batches += 1
        current.drawn += len(indices or ())
        if len(current.low) < 2 * LOW_INDICES:
            current.low += [index for index in indices or () if 0 <= index < LOW_INDICES]
        if torch.is_grad_enabled():
            self._fresh = current
            if rows := current.allowance.take(batch):
                current.allowance.spend(rows)
                self._note_batch([rows], of_pass=current.number, indices=indices and indices[: Rows.ROWS])
        else:
            current.evaluated += 1
        current.is_complete = current.batches == current.batches_due
        if current.is_complete or current.batches <= 16 or not current.batches & (current.batches - 1):
            self._note_progress(current)

    def _note_progress(self, current: _Pass) -> None:
        self._trace.note(
            "progress",
            number=current.number,
            batches=current.batches,
            drawn=current.drawn,
            evaluated=current.evaluated,
            backwards=self.backwards - current.start[0],
            steps=self.steps - current.start[1],
            optimizers=self.optimizers,
            low=current.low if current.is_complete else None,
        )
