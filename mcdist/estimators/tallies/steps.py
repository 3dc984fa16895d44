"""Weighted rewards by time step, for the weighted per-decision estimate.

An ended episode stays in later denominators with its final weight. Each time step has a cell for
the episodes that take it and one for those that ended just before, in each of GROUPS groups, from
which a jackknife gives the error.
"""

import numpy as np

from mcdist.errors import McdistError
from mcdist.estimators.tallies.averages import KeyedMoments
from mcdist.estimators.tallies.base import Tally
from mcdist.estimators.tallies.covariance import PairedTally
from mcdist.estimators.tallies.moments import CENTRE, D_EXPONENT, D, Z
from mcdist.estimators.terms.backward import Steps, out_of_window, rescale
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.samples import Samples, Terms, samples
from mcdist.kernels.jit import kernel, signed

GROUPS = 20
MAX_STEPS = 50_000


class StepMoments(KeyedMoments, PairedTally):
    """Its summary is the estimate and its standard error."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def add(self, batch: Batch) -> None:
        block, scratch = batch.block, batch.work.scratch
        if block.longest > MAX_STEPS:
            raise McdistError(
                f"weighted_per_decision takes episodes of up to {MAX_STEPS:,} steps, and one has {block.longest:,}."
            )
        size = len(block.episode) + len(block.cut)
        out = samples(scratch, "forward", size)
        cell = scratch("cell", size, np.uint32)
        scaled = _forward(Steps.of(batch.block), batch.outcome_ratios(), batch.first_index, out, cell)
        count = None if block.count is None else np.append(block.count[block.episode], block.count)
        terms = Terms(out.x, out.d, out.exponent if scaled else None)
        self.add_by_key(2 * GROUPS * (block.longest + 1), cell, count, terms)

    def summary(self) -> np.ndarray:
        value, left_out = _values(self.records, self.gamma)
        return np.array([[value, _jackknife(left_out)]])

    def difference_variance(self, own: Tally, errors: tuple[float, float]) -> float:
        _, ours = _values(own.records, self.gamma)
        _, theirs = _values(self.records, self.gamma)
        return _jackknife(ours - theirs) ** 2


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
        out.x[i], out.d[i], out.exponent[i] = weight * reward[outcome[i]], weight, exponent
        cell[i] = cell[own] - 1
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
        totals = weights.sum(axis=2)
        discount = gamma ** np.arange(len(cells))
        means = sums.sum(axis=1) / totals.sum(axis=1)
        without = (sums.sum(axis=1, keepdims=True) - sums) / (totals.sum(axis=1, keepdims=True) - totals)
    # Once all weights are 0, later steps add nothing.
    value = np.nansum(discount * means) if np.isfinite(means[0]) else np.nan
    return float(value), np.nansum(discount[:, None] * np.where(np.isfinite(without), without, 0), axis=0)


def _jackknife(left_out: np.ndarray) -> float:
    return float(np.sqrt((GROUPS - 1) * left_out.var()))
