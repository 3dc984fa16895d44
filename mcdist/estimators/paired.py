"""The error of a difference between two policies' estimates, over the same episodes or the same random numbers."""

import math
from typing import TYPE_CHECKING

import numpy as np

from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.batch import Batch, Terms
from mcdist.estimators.tally import Part, Tally

if TYPE_CHECKING:
    from mcdist.estimators.totals import Totals

# With z = X - VALUE D, and y = X' - OTHER E for the reference: ZY is the sum of z y, DY of D y, and so on.
COUNT, D, VALUE, OTHER, ZY, DY, E, ZE, DE = range(9)


class Pairing(Estimator):
    """An estimator's terms under one target, beside those of `reference` under the policy that it is compared with."""

    reference: Estimator

    def __init__(self, inner: Estimator, reference: Estimator) -> None:
        self.inner, self.reference = inner, reference
        self.name = f"{type(self).__name__} of {inner.name} and {reference.name}"
        self.reads_steps = inner.reads_steps or reference.reads_steps
        self.by_segment = False


class Difference(Pairing):
    """Where two policies play their own episodes and neither estimate has weights: the mean of the differences.

    Nearby policies may differ in only a few episodes, so the gate must see the differences themselves.
    """

    def by_episode(self, batch: Batch) -> Terms:
        return Terms(self.inner.by_episode(batch).x - batch.reference(self.reference.name)[0])


class Paired(Pairing):
    def tally(self, slot: Slot) -> Tally:
        return Covariance(slot, self)


class Covariance(Tally):
    heeds_repeats = True

    def __init__(self, slot: Slot, paired: Paired) -> None:
        self.slot, self.paired, self.records = slot, paired, np.zeros((1, 9))

    def add(self, batch: Batch) -> None:
        (x, d), (other, e) = self.paired.inner.by_episode(batch).plain(), batch.reference(self.paired.reference.name)

        def total(terms: np.ndarray) -> float:
            return float((terms if batch.repeats is None else batch.repeats * terms).sum())

        value, other_value = _ratio(total(x), total(d)), _ratio(total(other), total(e))
        z, y = x - value * d, other - other_value * e
        sums = total(z * y), total(d * y), total(e), total(z * e), total(d * e)
        count = len(x) if batch.repeats is None else batch.repeats.sum()
        self._absorb(np.array([count, total(d), value, other_value, *sums]))

    def _absorb(self, other: np.ndarray) -> None:
        both = np.stack([self.records[0], other]).T
        value = _ratio((both[D] * both[VALUE]).sum(), both[D].sum())
        other_value = _ratio((both[E] * both[OTHER]).sum(), both[E].sum())
        shift, other_shift = both[VALUE] - value, both[OTHER] - other_value
        both[DY] += other_shift * both[DE]
        both[ZY] += shift * both[DY] + other_shift * both[ZE]
        both[ZE] += shift * both[DE]
        self.records[0] = both.sum(axis=1)
        self.records[0, [VALUE, OTHER]] = value, other_value

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records.copy())

    def merge(self, part: Part) -> None:
        self._absorb(part.records[0])

    def restore(self, records: np.ndarray) -> None:
        self.records = records[:, :9].copy()
        if records.shape[1] > 9:  # format 1, where the reference had no weights
            self.records[0, [E, DE]] = records[0, [COUNT, D]]

    def difference_variance(self, totals: "Totals", own: Slot, errors: tuple[float, float]) -> float:
        record = self.records[0]
        if record[COUNT] < 2 or not record[D] * record[E]:
            return math.nan
        covariance = record[ZY] / (record[D] * record[E]) * record[COUNT] / (record[COUNT] - 1)
        return float(errors[0] ** 2 + errors[1] ** 2 - 2 * covariance)


def _ratio(total: float, weight: float) -> float:
    return total / weight if weight else 0.0
