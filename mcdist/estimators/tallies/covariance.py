"""The covariance of two policies' estimates, over the same episodes or the same random numbers."""

import math

import numpy as np

from mcdist.estimators.tallies.base import Part, Tally, TermSource
from mcdist.estimators.terms.batch import Batch
from mcdist.store import released

# With z = X - VALUE D, and y = X' - OTHER E for the reference: ZY is the sum of z y, DY of D y, and so on.
COUNT, D, VALUE, OTHER, ZY, DY, E, ZE, DE = range(9)


class PairedTally(Tally):
    """A tally that gives the error of one estimate minus another."""

    def difference_variance(self, own: Tally, errors: tuple[float, float]) -> float:
        """`own` is the first tally of the same pairing, and `errors` are those of the two estimates."""
        raise NotImplementedError


class Covariance(PairedTally):
    """Of an estimator's terms with those that the estimator named `reference` has under the policy compared with."""

    def __init__(self, estimator: TermSource, reference: str) -> None:
        self.estimator, self.reference, self.records = estimator, reference, np.zeros((1, 9))

    def add(self, batch: Batch) -> None:
        x, d = self.estimator.by_episode(batch).plain()
        other, e = batch.reference(self.reference)
        copies = batch.block.count

        def total(terms: np.ndarray) -> float:
            return float((terms if copies is None else copies * terms).sum())

        value, other_value = _ratio(total(x), total(d)), _ratio(total(other), total(e))
        z, y = x - value * d, other - other_value * e
        sums = total(z * y), total(d * y), total(e), total(z * e), total(d * e)
        count = len(x) if copies is None else copies.sum()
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
        self.records = released.covariance_as_now(records)

    def difference_variance(self, own: Tally, errors: tuple[float, float]) -> float:
        record = self.records[0]
        if record[COUNT] < 2 or not record[D] * record[E]:
            return math.nan
        covariance = record[ZY] / (record[D] * record[E]) * record[COUNT] / (record[COUNT] - 1)
        return float(errors[0] ** 2 + errors[1] ** 2 - 2 * covariance)


def _ratio(total: float, weight: float) -> float:
    return total / weight if weight else 0.0
