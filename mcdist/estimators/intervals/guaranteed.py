"""Intervals for the start value that hold even with infinite variance. docs/proofs.md has the proofs.

With u = (G - low) / (high - low), y = W u is never negative. A mean m is ruled out once bets on y - m have multiplied
their stake by e^level. That gives the lower end, and the mirror image, y = W (1 - u), gives the upper.
Which bets are allowed depends on how the number of episodes came about.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.estimators.tallies.moments import COUNT, D_EXPONENT, D, centred
from mcdist.estimators.terms.samples import power
from mcdist.kernels.jit import kernel

CONSTANT_BETS = 0.9 * 2.0 ** -np.arange(20)[:, None, None]
LARGEST_BET = 0.99  # at 1, a single episode could lose all
EARLIEST_STOP = 256  # episodes, in the first shard
CONSTANT_SHARE = 0.15  # of the chance of a miss: what constant bets keep where others are allowed


class AnyStop:
    """Constant bets. They hold however a log was sorted, its behavior adapted, and its collection stopped."""

    constant_share = 1.0

    def on_the_way(self, slot: Hashable, records: np.ndarray, bounds: Sequence[float], miss: float) -> np.ndarray:
        """[low, high] for each record of a weighted tally. Those of one run all hold together, and with its last."""
        return _ends(self._by_constant_bets(_sums(records, bounds), miss), bounds)

    def at_the_end(self, slot: Hashable, records: np.ndarray, bounds: Sequence[float], miss: float) -> np.ndarray:
        """The same for runs that end with these records."""
        return self.on_the_way(slot, records, bounds, miss)

    def _by_constant_bets(self, sums: np.ndarray, miss: float) -> np.ndarray:
        count, total, spread = sums
        return np.asarray(total / count - _margins_of_constant_bets(count, spread, miss * self.constant_share))


ANY_STOP = AnyStop()


class PlannedStop(AnyStop):
    """Where the episodes are independent and their number was fixed, the bet may be chosen in hindsight."""

    constant_share = CONSTANT_SHARE

    def at_the_end(self, slot: Hashable, records: np.ndarray, bounds: Sequence[float], miss: float) -> np.ndarray:
        lower = np.zeros((2, len(records)))
        _by_the_best_bet(_sums(records, bounds).reshape(3, -1), _level(miss * (1 - CONSTANT_SHARE)), lower.ravel())
        return _ends(lower, bounds)


@dataclass
class StopAtPrecision(AnyStop):
    """Each stretch of episodes gets the bet that would reach `precision` soonest, going by the stretches before it."""

    precision: float
    most_episodes: int
    history: Mapping[Any, Sequence[np.ndarray]]  # the run's records at the end of each stretch so far

    constant_share = CONSTANT_SHARE

    def at_the_end(self, slot: Hashable, records: np.ndarray, bounds: Sequence[float], miss: float) -> np.ndarray:
        sums = _sums(np.concatenate([*self.history[slot], records]), bounds)
        aimed = self._by_aimed_bets(sums, bounds[1] - bounds[0], _level(miss * (1 - CONSTANT_SHARE)))
        return _ends(np.fmax(aimed, self._by_constant_bets(sums[..., -1:], miss)), bounds)

    @np.errstate(all="ignore")
    def _by_aimed_bets(self, sums: np.ndarray, span: float, level: float) -> np.ndarray:
        count, total, spread = sums
        variance = (spread + 1) / (count + 4)  # as if four episodes had had the most that plain returns can
        deviation = np.sqrt(variance)
        needed = 2 * level * (deviation.mean(axis=0) * span / self.precision) ** 2
        expected_stop = needed.clip(np.maximum(count, EARLIEST_STOP), self.most_episodes)
        aim = deviation * np.sqrt(2 * level / expected_stop)
        best_bets = aim / (variance + aim * total / count)  # if the mean is off by `aim`
        bets = np.minimum(best_bets[:, :-1], LARGEST_BET)  # each for the stretch after it

        mean = (total / count)[:, -1:]
        excess = total - count * mean
        counts, excesses, squares = np.diff([count, excess, spread + excess**2 / count])  # of each stretch
        most = mean.clip(1e-3, 1)  # the largest m to rule out, so y - m >= -most
        penalty = _penalty(bets * most) / most**2
        terms = penalty * counts, bets * counts - 2 * penalty * excesses, penalty * squares - bets * excesses
        a, b, loss = np.sum(terms, axis=2, keepdims=True)
        return np.asarray(np.minimum(mean - _first_root(a, b, level + loss), most))


def by_largest_weight(records: np.ndarray, bounds: Sequence[float], miss: float, largest_weight: float) -> np.ndarray:
    """[low, high] for each record, where no weight can pass `largest_weight`. It holds at any stop.

    y is then bounded above too, so bets can rule out a mean that is too high. For a rare event, that gives a far lower
    upper end than the mirror image does, whose y varies with every weight.
    """
    count, total, spread = _sums(records, bounds)
    margins = _margins_of_constant_bets(count, spread / largest_weight**2, miss)
    upper = total / count + largest_weight * margins
    return _ends(1 - upper[::-1], bounds)


def both(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """What two intervals for each record have in common, or NaN where they contradict each other."""
    common = np.column_stack([np.maximum(one[:, 0], other[:, 0]), np.minimum(one[:, 1], other[:, 1])])
    common[common[:, 0] > common[:, 1]] = np.nan
    return common


def _margins_of_constant_bets(count: np.ndarray, spread: np.ndarray, miss: float) -> np.ndarray:
    """How far a true mean may lie from the sample's, in the direction in which no term passes it by more than 1."""
    level = _level(miss / len(CONSTANT_BETS))
    penalty = _penalty(CONSTANT_BETS)
    return np.asarray(_first_root(penalty * count, CONSTANT_BETS * count, level + penalty * spread).min(axis=0))


def _level(miss: float) -> float:
    return math.log(2 / miss)


def _penalty(bets: np.ndarray) -> np.ndarray:
    """The least ψ with log(1 + bet x) >= bet x - ψ x² for all x >= -1."""
    return np.asarray(-np.log1p(-bets) - bets)


@np.errstate(all="ignore")
def _first_root(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The least margin with b margin - a margin² = c, or inf."""
    root = np.sqrt(b * b - 4 * a * c)
    return np.where(b + root > 0, 2 * c / (b + root), np.inf)


@kernel
def _by_the_best_bet(sums: np.ndarray, level: float, lower: np.ndarray) -> None:
    """Of all samples with these sums, one of 0 and a single other value wins least. So this is Chernoff's bound.

    It solves drop - r log(1 + t / r) = level (1 + r) / n, where the bound is e^-drop = 1 - t times the mean,
    and r = variance / mean². The left side is convex, so each of Newton's steps ends on the safe side.
    """
    for i in range(len(lower)):
        count, total, spread = sums[0, i], sums[1, i], sums[2, i]
        r = count * spread / total / total + 1e-300
        if total > 0 and math.isfinite(r):
            goal = level * (1 + r) / count
            drop = step = math.sqrt(2 * level * r / count) + level * (r + 2) / (3 * count)
            while abs(step) > 0.03 * drop:  # which leaves under a thousandth
                t = -math.expm1(-drop)
                step = (drop - r * math.log1p(t / r) - goal) * (r + t) / (t + r * t)
                drop -= step
            lower[i] = total / count * math.exp(-drop)


def _sums(records: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    """The count, the total of y and its squares about their mean, each by [side, record]."""
    sums = np.zeros((3, 2, len(records)))
    _fill_sums(records, float(bounds[0]), float(bounds[1]), sums)
    return sums


@kernel
def _fill_sums(records: np.ndarray, low: float, high: float, sums: np.ndarray) -> None:
    for i in range(len(records)):
        record = records[i]
        sums[0, 0, i] = sums[0, 1, i] = record[COUNT]
        if record[D] > 0 and high > low:
            value, (d, _, d2, zd, z2, _, _, _, _, _) = centred(record)
            scale = power(record[D_EXPONENT]) / (high - low)
            for side in range(2):
                gap = value - (high if side else low)
                total = (-gap if side else gap) * d * scale
                squares = (z2 + gap * (2 * zd + gap * d2)) * scale * scale
                spread = max(squares - total * (total / record[COUNT]), 0.0)
                sums[1, side, i] = total
                sums[2, side, i] = spread if math.isfinite(squares) else np.nan


def _ends(lower: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    """[low, high] for each record, from the lower bounds on the mean of y by [side, record]."""
    low, high = bounds
    shares = np.minimum(np.fmax(lower, 0), 1)
    ends = np.column_stack([low + (high - low) * shares[0], high - (high - low) * shares[1]])
    ends[ends[:, 0] > ends[:, 1]] = bounds  # the two sides disagree, so one has failed
    return ends
