"""The covariance of two policies' estimates, over the same episodes or the same random numbers."""

import math

import numpy as np

from mcdist.estimators.tallies.base import Part, Tally, TermSource
from mcdist.estimators.terms.batch import Batch
from mcdist.kernels.jit import inline, kernel
from mcdist.store import released

# With z = X - VALUE D, and y = X' - OTHER E for the reference: ZY is the sum of z y, DY of D y, and so on.
COUNT, D, VALUE, OTHER, ZY, DY, E, ZE, DE = range(9)
WIDTH = 9


class PairedTally(Tally):
    """A tally that gives the error of one estimate minus another."""

    def difference_variance(self, own: Tally, errors: tuple[float, float]) -> float:
        """`own` is the first tally of the same pairing, and `errors` are those of the two estimates."""
        raise NotImplementedError


class Covariance(PairedTally):
    """Of an estimator's terms with those that the estimator named `reference` has under the policy compared with."""

    def __init__(self, estimator: TermSource, reference: str) -> None:
        self.estimator, self.reference = estimator, reference
        self.records = np.zeros((1, WIDTH))

    def add(self, batch: Batch) -> None:
        x, d = self.estimator.by_episode(batch).plain()
        other, e = batch.reference(self.reference)
        record = np.empty(WIDTH)
        _sum_terms(x, d, other, e, batch.block.count, record)
        _absorb(self.records[0], record)

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records.copy())

    def merge(self, part: Part) -> None:
        _absorb(self.records[0], part.records[0].copy())

    def restore(self, records: np.ndarray) -> None:
        self.records = released.covariance_as_now(records)

    def difference_variance(self, own: Tally, errors: tuple[float, float]) -> float:
        record = self.records[0]
        if record[COUNT] < 2 or not record[D] * record[E]:
            return math.nan
        covariance = record[ZY] / (record[D] * record[E]) * record[COUNT] / (record[COUNT] - 1)
        return float(errors[0] ** 2 + errors[1] ** 2 - 2 * covariance)


@inline
def _ratio(total: float, weight: float) -> float:
    return total / weight if weight else 0.0


@kernel
def _sum_terms(
    x: np.ndarray, d: np.ndarray, other: np.ndarray, e: np.ndarray, copies: np.ndarray | None, record: np.ndarray
) -> None:
    """Fill a record from some episodes' terms, each taken as often as it occurred."""
    count = sum_x = sum_d = sum_other = sum_e = 0.0
    for i in range(len(x)):
        times = 1.0 if copies is None else copies[i]
        count += times
        sum_x += times * x[i]
        sum_d += times * d[i]
        sum_other += times * other[i]
        sum_e += times * e[i]
    value, other_value = _ratio(sum_x, sum_d), _ratio(sum_other, sum_e)
    zy = dy = ze = de = 0.0
    for i in range(len(x)):
        times = 1.0 if copies is None else copies[i]
        z, y = x[i] - value * d[i], other[i] - other_value * e[i]
        zy += times * z * y
        dy += times * d[i] * y
        ze += times * z * e[i]
        de += times * d[i] * e[i]
    record[COUNT], record[D], record[E] = count, sum_d, sum_e
    record[VALUE], record[OTHER] = value, other_value
    record[ZY], record[DY], record[ZE], record[DE] = zy, dy, ze, de


@inline
def _recentre(record: np.ndarray, value: float, other_value: float) -> None:
    shift, other_shift = record[VALUE] - value, record[OTHER] - other_value
    record[DY] += other_shift * record[DE]
    record[ZY] += shift * record[DY] + other_shift * record[ZE]
    record[ZE] += shift * record[DE]


@kernel
def _absorb(record: np.ndarray, later: np.ndarray) -> None:
    """Centre both records on the values of all their episodes together, and add the second to the first."""
    value = _ratio(record[D] * record[VALUE] + later[D] * later[VALUE], record[D] + later[D])
    other_value = _ratio(record[E] * record[OTHER] + later[E] * later[OTHER], record[E] + later[E])
    _recentre(record, value, other_value)
    _recentre(later, value, other_value)
    for column in range(len(record)):
        record[column] += later[column]
    record[VALUE], record[OTHER] = value, other_value
