"""Balance: with true probabilities, target / behavior averages 1 in any group of rows that was known before the action.

Three families of tests look for a departure: a trend along each covariate, each range of its bins, and all its bins
together. A sample may have missed rare large ratios, so every error allows for a shortfall being made of those.
"""

from typing import NamedTuple

import numpy as np

from mcdist.estimators.diagnostics.covariates import BINS, Condition, Covariates, Sums
from mcdist.estimators.diagnostics.significance import chi_square_score, threshold


class Imbalance(NamedTuple):
    """The rows that show it most plainly."""

    condition: Condition
    rows: float
    mean_ratio: float


@np.errstate(all="ignore")
def find_imbalance(
    covariates: Covariates, rows: np.ndarray, ratio: np.ndarray, design_effect: float = 1.0, among: int = 1
) -> Imbalance | None:
    """`rows` are those to test. Clusters multiply variances by `design_effect`, and `among` targets are tested."""
    by_bin = covariates.by_bin(rows, ratio - 1)
    by_condition = covariates.by_condition(by_bin)
    heaviest = max(ratio[rows].max(initial=0) - 1, 1)

    def scores(sums: Sums) -> np.ndarray:
        unseen = np.where(sums.total < 0, -sums.total * heaviest, sums.total)
        return np.nan_to_num(np.abs(sums.total) / np.sqrt(design_effect * (sums.squares + unseen)))

    of_conditions = scores(by_condition)
    trend = _trends(covariates, by_bin, heaviest) / np.sqrt(design_effect)
    together = chi_square_score((scores(by_bin) ** 2).sum(axis=1), np.count_nonzero(by_bin.rows, axis=1))
    covariate_of = covariates.conditions[:, 0]
    is_off = (trend > threshold(2 * among * len(covariates))) | (together > threshold(among * len(covariates)))
    is_off[covariate_of[of_conditions > threshold(2 * among * len(of_conditions))]] = True
    if not is_off.any():
        return None
    worst = np.argmax(of_conditions * is_off[covariate_of])
    condition = Condition(*covariates.conditions[worst].tolist())
    count, excess = by_condition.rows[worst], by_condition.total[worst]
    return Imbalance(condition, count, 1 + excess / count)


def _trends(covariates: Covariates, by_bin: Sums, heaviest: float) -> np.ndarray:
    """By covariate: how many standard errors the sum of (ratio - 1) times the bin's place lies from 0."""
    rows = by_bin.rows * covariates.is_ordered
    count = rows.sum(axis=1, keepdims=True)
    place = np.arange(BINS) - (rows * np.arange(BINS)).sum(axis=1, keepdims=True) / count
    place = covariates.is_ordered * place / np.sqrt((rows * place**2).sum(axis=1, keepdims=True) / count)
    total = np.abs((place * by_bin.total).sum(axis=1))
    return np.nan_to_num(total / np.sqrt((place**2 * by_bin.squares).sum(axis=1) + total * heaviest))
