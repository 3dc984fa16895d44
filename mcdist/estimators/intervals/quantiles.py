"""Quantiles of the return and their intervals, from its histogram."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from mcdist.estimators.tallies.histogram import HIGH, LOW, SQUARES, TOTAL, WEIGHT

MOST_TRIALS = 1 << 53  # up to which floats count exactly


class QuantileReading(NamedTuple):
    value: float
    tail_mean: float  # of the returns up to it, or of the costs beyond it
    interval: list[float] | None  # None if too few episodes lie beyond it
    episodes: float  # the on-policy episodes that would place it as well


def quantile(bins: np.ndarray, share: float, confidence: float, minimize: bool = False) -> QuantileReading:
    """The lowest return that has at least this share of the weight at or below it.

    The interval lies between two order statistics, as if from the number of unweighted episodes that would give the
    share below the quantile the same variance. On-policy that is the exact interval, whatever the distribution.
    """
    weight = bins[:, WEIGHT] / bins[:, WEIGHT].sum()
    cumulative = weight.cumsum()

    def bin_at(level: float) -> int:
        return min(int(np.searchsorted(cumulative, level * (1 - 1e-12))), len(bins) - 1)

    place = bin_at(share)
    low, high = bins[place, [LOW, HIGH]]
    inside = np.clip((share - cumulative[place] + weight[place]) / weight[place], 0, 1)
    value = low + inside * (high - low)
    below = bins[:place].sum(axis=0)
    tail = below[TOTAL] / bins[:, WEIGHT].sum() + inside * weight[place] * (low + value) / 2
    squares_below = below[SQUARES] + inside * bins[place, SQUARES]
    squares = (1 - share) ** 2 * squares_below + share**2 * (bins[:, SQUARES].sum() - squares_below)
    episodes = share * (1 - share) * bins[:, WEIGHT].sum() ** 2 / squares
    interval = None
    if math.isfinite(episodes) and (count := min(math.floor(episodes + 1e-6), MOST_TRIALS)):
        first = binomial_quantile((1 - confidence) / 2, count, share)
        last = binomial_quantile((1 + confidence) / 2, count, share) + 1
        if first >= 1 and last <= count:
            interval = [bins[bin_at(first / count), LOW], bins[bin_at(last / count), HIGH]]
    mean = bins[:, TOTAL].sum() / bins[:, WEIGHT].sum()
    return QuantileReading(value, (mean - tail) / (1 - share) if minimize else tail / share, interval, episodes)


def binomial_quantile(level: float, trials: int, chance: float) -> int:
    """The fewest successes whose cumulative probability reaches `level`. scipy.stats takes half a second to import."""
    from scipy.special import betaincc

    def cumulative(successes: int) -> float:
        return float(betaincc(successes + 1, trials - successes, chance))

    return bisect.bisect_left(range(trials), level, key=cumulative)
