"""Weighted per-decision: the sum over t of gamma^t sum(w_t R_t) / sum(w_t).

An ended episode stays in later denominators with its final weight. Each time step has a cell for
the episodes that take it and one for those that ended just before, in each of GROUPS groups, from
which a jackknife gives the error.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.core.episodes import counting
from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.batch import Batch
from mcdist.estimators.cells import add_cells
from mcdist.estimators.gate import Figures
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.moments import CENTRE, D_EXPONENT, WIDTH, D, Z
from mcdist.estimators.reading import Reading
from mcdist.estimators.returns import Samples, Steps, out_of_window, rescale, samples
from mcdist.estimators.tally import CellMoments, Tally, judged_by_weights
from mcdist.estimators.totals import Totals
from mcdist.kernels.jit import kernel, signed
from mcdist.settings.groups import EstimateSettings

GROUPS = 20
MAX_STEPS = 50_000


class WeightedPerDecision(Estimator):
    name = "weighted_per_decision"
    reads_states = by_segment = False

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> Estimator:
        if settings.by_visit or settings.step_size:
            raise McdistError(f"{self.name} is defined only for values=start and visits=first, without step_size.")
        return self

    def simplest(self, on_policy: bool, gamma: float) -> Estimator:
        return WEIGHTED if on_policy else self

    def tally(self, slot: Slot) -> Tally:
        return StepMoments(slot)

    def pairing(self, own: Slot, reference: Slot) -> list[Slot]:
        if own.estimator is not self and reference.estimator is not self:
            return super().pairing(own, reference)
        return [Slot(own.target, "start", self), Slot(reference.target, "start", self)]


class StepMoments(CellMoments):
    """Its summary is the estimate and its standard error."""

    def add(self, batch: Batch) -> None:
        block, scratch = batch.block, batch.work.scratch
        if block.longest > MAX_STEPS:
            raise McdistError(
                f"{self.slot.name} takes episodes of up to {MAX_STEPS:,} steps, and one has {block.longest:,}."
            )
        size, touched = len(block.episode) + len(block.cut), self.cells.reserve(2 * GROUPS * (block.longest + 1), WIDTH)
        out, cell = samples(scratch, "forward", size), scratch("cell", size, np.uint32)
        scaled = _forward(batch.steps, batch.outcome_ratios(), batch.first_index, out, cell)
        add_cells(touched, cell, counting(size), out.x, out.d, out.exponent if scaled else None, True)

    def summary(self, gamma: float) -> np.ndarray:
        value, left_out = _values(self.records, gamma)
        return np.array([[value, _jackknife(left_out)]])

    def read(self, records: np.ndarray, weights: Figures, exact: Any, confidence: float) -> Reading:
        from scipy.special import stdtrit

        reading = judged_by_weights(weights, exact, confidence)
        reading.value, reading.error = records.T
        students_t = round(float(stdtrit(GROUPS - 1, (1 + confidence) / 2)), 6)
        reading.reach = np.full(reading.reach.shape, students_t)
        return reading

    def difference_variance(self, totals: Totals, own: Slot, errors: tuple[float, float]) -> float:
        others, gamma = totals.tallies[Slot(own.target, "start", self.slot.estimator)], totals.request.gamma
        return _jackknife(_values(others.records, gamma)[1] - _values(self.records, gamma)[1]) ** 2


@kernel
def _forward(steps: Steps, ratio: np.ndarray, first_index: int, out: Samples, cell: np.ndarray) -> bool:
    """One sample for each step, and after those one for each episode's end. Returns whether any was rescaled."""
    episode, outcome, reward = steps
    ends, scaled = len(episode), False
    for e in range(len(cell) - ends):
        out.x[ends + e], out.d[ends + e], out.exponent[ends + e] = 0.0, 1.0, 0
        cell[ends + e] = 2 * ((first_index + e) % GROUPS) + 1
    for i in range(ends):
        own = ends + episode[i]
        weight, exponent = out.d[own] * ratio[outcome[i]], signed(out.exponent[own])
        if out_of_window(weight):
            _, weight, exponent = rescale(0.0, weight, exponent, weight)
            scaled = True
        out.x[i], out.d[i], out.exponent[i], cell[i] = weight * reward[outcome[i]], weight, exponent, cell[own] - 1
        out.d[own], out.exponent[own] = weight, exponent
        cell[own] += 2 * GROUPS
    return scaled


def _values(records: np.ndarray, gamma: float) -> tuple[float, np.ndarray]:
    """The estimate, and the same with each group left out. NaN where a step has no weight at all."""
    padded = np.pad(records, ((0, -len(records) % (2 * GROUPS)), (0, 0)))
    cells = padded.reshape(-1, GROUPS, 2, records.shape[1])
    live = cells[:, :, 0]
    with np.errstate(all="ignore"):
        logs = np.log2(cells[..., D]) + cells[..., D_EXPONENT]
        logs[..., 1] = np.logaddexp2.accumulate(logs[..., 1])
        weights = np.exp2(logs - logs.max(axis=(1, 2), keepdims=True))
        sums = np.where(live[..., D] > 0, weights[..., 0] * (live[..., CENTRE] + live[..., Z] / live[..., D]), 0)
        totals, discount = weights.sum(axis=2), gamma ** np.arange(len(cells))
        means = sums.sum(axis=1) / totals.sum(axis=1)
        without = (sums.sum(axis=1, keepdims=True) - sums) / (totals.sum(axis=1, keepdims=True) - totals)
    # Once all weights are 0, later steps add nothing.
    value = np.nansum(discount * means) if np.isfinite(means[0]) else np.nan
    return float(value), np.nansum(discount[:, None] * np.where(np.isfinite(without), without, 0), axis=0)


def _jackknife(left_out: np.ndarray) -> float:
    return float(np.sqrt((GROUPS - 1) * left_out.var()))
