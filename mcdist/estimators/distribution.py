"""The distribution of the return, as a histogram of weights, and the quantiles that it gives.

A bin holds the returns whose float64 agree but for their last SHIFT bits. The shift starts at 0, and grows only as
far as keeps the bins few. So a return that takes few values is kept exactly, and any other to the same relative detail
at every scale. Each bin knows its lowest and highest return, so no interval rests on where in a bin they lie.
"""

import math
from typing import NamedTuple

import numpy as np

from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.batch import Batch
from mcdist.estimators.tally import Part, Tally
from mcdist.kernels.jit import kernel

LOW, HIGH, WEIGHT, SQUARES, TOTAL, SHIFT = range(6)  # TOTAL is the sum of W G
MOST_BINS = 1 << 15
SLOT_BITS = 16  # of the workers' hash table, which so is at most half full


class Distribution(Estimator):
    name = "the distribution of the return"
    reads_steps = reads_states = by_segment = False

    def tally(self, slot: Slot) -> Tally:
        return Histogram(slot)


@kernel
def _add(
    table: np.ndarray, keys: np.ndarray, room: int, shift: int, gain: np.ndarray, weight: np.ndarray, single: np.ndarray
) -> tuple[int, int]:
    """Add episodes until `room` new bins are used up. Returns how many it added, and the room that is left.

    `weight` is that of all of an episode's repeats, and `single` that of one.
    """
    bits = gain.view(np.uint64)
    for e in range(len(gain)):
        if weight[e] == 0:
            continue
        key = bits[e] >> np.uint64(shift)
        slot = (key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - SLOT_BITS)
        while table[slot, WEIGHT] != 0 and keys[slot] != key:
            slot = (slot + np.uint64(1)) & np.uint64(len(keys) - 1)
        bin_ = table[slot]
        if bin_[WEIGHT] == 0:
            if room == 0:
                return e, 0
            keys[slot], bin_[LOW], bin_[HIGH], room = key, gain[e], gain[e], room - 1
        bin_[LOW], bin_[HIGH] = min(bin_[LOW], gain[e]), max(bin_[HIGH], gain[e])
        bin_[WEIGHT] += weight[e]
        bin_[SQUARES] += weight[e] * single[e]
        bin_[TOTAL] += weight[e] * gain[e]
    return len(gain), room


def _joined(*parts: np.ndarray) -> np.ndarray:
    """The bins of all parts in order, as coarse as the coarsest, and at most MOST_BINS."""
    bins = np.concatenate(parts)
    if not len(bins):
        return bins
    bins = bins[np.argsort(bins[:, LOW], kind="stable")]
    bits, shift = np.ascontiguousarray(bins[:, LOW]).view(np.uint64), int(bins[:, SHIFT].max())
    differing = bits[1:] ^ bits[:-1]
    while np.count_nonzero(differing >> np.uint64(shift)) >= MOST_BINS:
        shift += 1
    starts = np.append(0, 1 + np.flatnonzero(differing >> np.uint64(shift)))
    joined = np.add.reduceat(bins, starts)
    joined[:, LOW], joined[:, HIGH] = bins[starts, LOW], np.maximum.reduceat(bins[:, HIGH], starts)
    joined[:, SHIFT] = shift
    return joined


class Histogram(Tally):
    """A worker adds to a hash table, which it empties into the sorted bins whenever it is full."""

    heeds_repeats = True

    def __init__(self, slot: Slot) -> None:
        self.slot, self.records = slot, np.zeros((0, 6))

    def begin(self, ends: np.ndarray) -> None:
        self.records, self.shift, self.room = np.zeros((0, 6)), 0, MOST_BINS
        self.table, self.keys = np.zeros((1 << SLOT_BITS, 6)), np.zeros(1 << SLOT_BITS, np.uint64)

    def add(self, batch: Batch) -> None:
        gain, single = batch.gain + 0.0, batch.weight  # adding 0 turns -0 into 0
        weight = single if batch.repeats is None else batch.repeats * single
        while len(gain):
            added, self.room = _add(self.table, self.keys, self.room, self.shift, gain, weight, single)
            gain, weight, single = gain[added:], weight[added:], single[added:]
            if len(gain):
                self._empty_table()

    def _empty_table(self) -> None:
        self.table[:, SHIFT] = self.shift
        self.records = _joined(self.records, self.table[self.table[:, WEIGHT] != 0])
        self.shift, self.room = int(self.records[:, SHIFT].max(initial=0)), MOST_BINS
        self.table[:] = 0

    def drain(self) -> Part:
        self._empty_table()
        return Part(np.arange(len(self.records)), self.records)

    def merge(self, part: Part) -> None:
        self.records = _joined(self.records, part.records)


class Quantile(NamedTuple):
    value: float
    tail_mean: float  # of the returns up to it, or of the costs beyond it
    interval: list[float] | None  # None if too few episodes lie beyond it
    episodes: float  # the on-policy episodes that would place it as well


def quantile(bins: np.ndarray, share: float, confidence: float, minimize: bool = False) -> Quantile:
    """The lowest return that has at least this share of the weight at or below it.

    The interval lies between two order statistics, as if from the number of unweighted episodes that would give the
    share below the quantile the same variance. On-policy that is the exact interval, whatever the distribution.
    """
    from scipy.stats import binom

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
    if math.isfinite(episodes) and (count := math.floor(episodes + 1e-6)):
        first, last = binom.ppf([(1 - confidence) / 2, (1 + confidence) / 2], count, share) + np.array([0, 1])
        if first >= 1 and last <= count:
            interval = [bins[bin_at(first / count), LOW], bins[bin_at(last / count), HIGH]]
    mean = bins[:, TOTAL].sum() / bins[:, WEIGHT].sum()
    return Quantile(value, (mean - tail) / (1 - share) if minimize else tail / share, interval, episodes)
