"""The distribution of the return, as a histogram of weights.

A bin holds the returns whose float64 agree but for their last SHIFT bits. The shift starts at 0, and grows only as
far as keeps the bins few. So a return that takes few values is kept exactly, and any other to the same relative detail
at every scale. Each bin knows its lowest and highest return, so no interval rests on where in a bin they lie.
"""

import numpy as np

from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.terms.batch import Batch
from mcdist.kernels.jit import kernel

LOW, HIGH, WEIGHT, SQUARES, TOTAL, SHIFT = range(6)  # TOTAL is the sum of W G
WIDTH = 6
MOST_BINS = 1 << 15
SLOT_BITS = 16  # of the workers' hash table, which so is at most half full


@kernel
def _add(
    table: np.ndarray, keys: np.ndarray, room: int, shift: int, gain: np.ndarray, weight: np.ndarray, single: np.ndarray
) -> tuple[int, int]:
    """Add episodes until `room` new bins are used up. Returns how many it added, and the room that is left.

    `weight` is that of all of an episode's copies, and `single` that of one.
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
            keys[slot] = key
            bin_[LOW] = bin_[HIGH] = gain[e]
            room -= 1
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
    bits = np.ascontiguousarray(bins[:, LOW]).view(np.uint64)
    shift = int(bins[:, SHIFT].max())
    differing = bits[1:] ^ bits[:-1]
    while np.count_nonzero(differing >> np.uint64(shift)) >= MOST_BINS:
        shift += 1
    starts = np.append(0, 1 + np.flatnonzero(differing >> np.uint64(shift)))
    joined = np.add.reduceat(bins, starts)
    joined[:, LOW] = bins[starts, LOW]
    joined[:, HIGH] = np.maximum.reduceat(bins[:, HIGH], starts)
    joined[:, SHIFT] = shift
    return joined


class Histogram(Tally):
    """A worker adds to a hash table, which it empties into the sorted bins whenever it is full."""

    def __init__(self) -> None:
        self.records = np.zeros((0, WIDTH))

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, WIDTH))
        self.shift = 0
        self.room = MOST_BINS  # for new bins in the table
        self.table = np.zeros((1 << SLOT_BITS, WIDTH))
        self.keys = np.zeros(1 << SLOT_BITS, np.uint64)

    def add(self, batch: Batch) -> None:
        gain = batch.gain + 0.0  # which turns -0 into 0
        single = batch.weight
        weight = single if batch.block.count is None else batch.block.count * single
        while len(gain):
            added, self.room = _add(self.table, self.keys, self.room, self.shift, gain, weight, single)
            gain, weight, single = gain[added:], weight[added:], single[added:]
            if len(gain):
                self._empty_table()

    def _empty_table(self) -> None:
        self.table[:, SHIFT] = self.shift
        self.records = _joined(self.records, self.table[self.table[:, WEIGHT] != 0])
        self.shift = int(self.records[:, SHIFT].max(initial=0))
        self.room = MOST_BINS
        self.table[:] = 0

    def drain(self) -> Part:
        self._empty_table()
        return Part(np.arange(len(self.records)), self.records)

    def merge(self, part: Part) -> None:
        self.records = _joined(self.records, part.records)
