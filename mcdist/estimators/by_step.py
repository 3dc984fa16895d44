"""Weighted per-decision: the sum over t of gamma^t sum(w_t R_t) / sum(w_t).

An ended episode stays in later denominators with its final weight. Each time step has a cell for
the episodes that take it and one for those that ended just before, in each of GROUPS groups, from
which a jackknife gives the error.
"""

import numpy as np

from mcdist.errors import McdistError
from mcdist.estimators.moments import CENTRE, D_EXPONENT, WIDTH, D, Z
from mcdist.estimators.returns import Samples, Steps, out_of_window, rescale
from mcdist.kernels.jit import kernel, signed

GROUPS = 20
QUANTILE = 2.093024  # Student's t at 97.5%, with GROUPS - 1 degrees of freedom
MAX_STEPS = 50_000
VALUE, ERROR = 0, 1  # the fields of a summary


def cells_for(longest: int) -> int:
    if longest > MAX_STEPS:
        raise McdistError(
            f"weighted_per_decision takes episodes of up to {MAX_STEPS:,} steps, and one has {longest:,}."
        )
    return 2 * GROUPS * (longest + 1)


@kernel
def forward(steps: Steps, ratio: np.ndarray, first_index: int, out: Samples, cell: np.ndarray) -> None:
    """One sample for each step, and after those one for each episode's end."""
    episode, outcome, reward = steps
    ends = len(episode)
    for e in range(len(cell) - ends):
        out.x[ends + e], out.d[ends + e], out.exponent[ends + e] = 0.0, 1.0, 0
        cell[ends + e] = 2 * ((first_index + e) % GROUPS) + 1
    for i in range(ends):
        own = ends + episode[i]
        weight, exponent = out.d[own] * ratio[outcome[i]], signed(out.exponent[own])
        if out_of_window(weight):
            _, weight, exponent = rescale(0.0, weight, exponent, weight)
        out.x[i], out.d[i], out.exponent[i], cell[i] = weight * reward[outcome[i]], weight, exponent, cell[own] - 1
        out.d[own], out.exponent[own] = weight, exponent
        cell[own] += 2 * GROUPS


def values(records: np.ndarray, gamma: float) -> tuple[float, np.ndarray]:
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


def jackknife(left_out: np.ndarray) -> float:
    return float(np.sqrt((GROUPS - 1) * left_out.var()))


def summary(records: np.ndarray, gamma: float) -> np.ndarray:
    """The cells, boiled down to one record."""
    value, left_out = values(records, gamma)
    return np.pad([[value, jackknife(left_out)]], ((0, 0), (0, WIDTH - 2)))
