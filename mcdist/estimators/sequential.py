"""Constant step size: V += alpha (X - D V), from V = 0, in the order of episodes and then of time.

Any stretch of samples maps V to KEPT V + VALUE, so shards compose exactly.
"""

from typing import Any

import numpy as np

from mcdist.core.episodes import counting
from mcdist.estimators import moments
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.batch import Batch, Terms
from mcdist.estimators.gate import Figures
from mcdist.estimators.reading import Reading
from mcdist.estimators.tally import Part, Tally, judged_by_weights, resized
from mcdist.kernels.jit import kernel

VALUE, KEPT, COUNT = range(3)


class ConstantStep(Estimator):
    """Another estimator's terms, averaged with a constant step size."""

    by_segment = False

    def __init__(self, inner: Estimator, alpha: float) -> None:
        self.inner, self.alpha = inner, alpha
        self.name, self.reads_steps = f"{inner.name}, with a constant step size", inner.reads_steps

    def by_episode(self, batch: Batch) -> Terms:
        return self.inner.by_episode(batch)

    def by_visit(self, batch: Batch, scope: str) -> Terms:
        return self.inner.by_visit(batch, scope)

    def tally(self, slot: Slot) -> Tally:
        return Updates(slot, self.alpha)


@kernel
def _update(
    records: np.ndarray, cell: np.ndarray, order: np.ndarray, x: np.ndarray, d: Any, exponent: Any, alpha: float
) -> None:
    for i in range(len(order)):
        record, scale = records[cell[i]], 1.0 if exponent is None else moments.power(exponent[order[i]])
        if record[COUNT] == 0:
            record[KEPT] = 1.0
        kept = 1 - alpha * (1.0 if d is None else d[order[i]] * scale)
        record[VALUE] = kept * record[VALUE] + alpha * x[order[i]] * scale
        record[KEPT] *= kept
        record[COUNT] += 1


class Updates(Tally):
    def __init__(self, slot: Slot, alpha: float) -> None:
        self.slot, self.alpha, self.records = slot, alpha, np.zeros((1, 3))

    def add(self, batch: Batch) -> None:
        scope, block = self.slot.scope, batch.visited
        if self.slot.sampled_by == "start":
            terms, order = self.slot.estimator.by_episode(batch), counting(len(block.cut))
        else:
            terms, order = self.visit_terms(batch), block.by_episode()
            if scope == "start" or self.slot.visits == "first":
                counted = batch.steps_at_start() if scope == "start" else batch.first_steps(scope)
                order = order[np.isin(order, counted, kind="table")]
        if scope == "start":
            cell = np.zeros_like(order)
        else:
            cell_of, cells = batch.cells(scope)
            self.records, cell = moments.grown(self.records, cells), cell_of[block.outcome[order]]
        _update(self.records, cell, order, terms.x, terms.d, terms.exponent, self.alpha)

    def drain(self) -> Part:
        keys = np.flatnonzero(self.records[:, COUNT])
        return Part(keys, self.records[keys])

    def merge(self, part: Part) -> None:
        """The learner starts from V = 0, so it needs no KEPT of its own."""
        keys, later = part
        self.records = moments.grown(self.records, int(keys.max(initial=0)) + 1)
        with np.errstate(all="ignore"):
            self.records[keys, VALUE] = later[:, KEPT] * self.records[keys, VALUE] + later[:, VALUE]
        self.records[keys, COUNT] += later[:, COUNT]

    def restore(self, records: np.ndarray) -> None:
        is_format_1 = records.shape[1] == moments.WIDTH
        self.records = records.take([VALUE, KEPT, moments.COUNT], axis=1) if is_format_1 else records

    def read(self, records: np.ndarray, weights: Figures, exact: Any, confidence: float) -> Reading:
        reading, records = judged_by_weights(weights, exact, confidence), resized(records, len(weights.value))
        reading.value = np.where(records[:, COUNT] > 0, records[:, VALUE], np.nan)
        reading.veto(True, "A constant step size never settles, so it has no interval. Leave out step_size for one.")
        return reading
