"""The covariance of a target's estimate with the behavior's mean return, over the same episodes."""

import numpy as np

from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.batch import Batch, Terms
from mcdist.estimators.tally import Part, Tally

# With z = X - VALUE D and g = G - MEAN: ZG is the sum of z g, and DG of D g.
COUNT, D, VALUE, MEAN, ZG, DG = range(6)


class Paired(Estimator):
    def __init__(self, inner: Estimator) -> None:
        self.inner, self.name, self.reads_steps = inner, f"{inner.name}, paired", inner.reads_steps

    def by_episode(self, batch: Batch) -> Terms:
        return self.inner.by_episode(batch)

    def tally(self, slot: Slot) -> Tally:
        return Covariance(slot)


class Covariance(Tally):
    format_1_columns = slice(6)

    def __init__(self, slot: Slot) -> None:
        self.slot, self.records = slot, np.zeros((1, 6))

    def add(self, batch: Batch) -> None:
        terms, gains = self.slot.estimator.by_episode(batch), batch.gain
        x = terms.x if terms.exponent is None else terms.x * np.nan  # no error bar on such weights
        d = np.ones(len(x)) if terms.d is None else terms.d
        weight, mean = d.sum(), gains.mean()
        value, g = x.sum() / weight if weight else 0.0, gains - mean
        self._absorb(np.array([len(x), weight, value, mean, ((x - value * d) * g).sum(), (d * g).sum()]))

    def _absorb(self, other: np.ndarray) -> None:
        both = np.stack([self.records[0], other]).T
        count, weight = both[COUNT].sum(), both[D].sum()
        value = (both[D] * both[VALUE]).sum() / weight if weight else 0.0
        mean = (both[COUNT] * both[MEAN]).sum() / count
        dg = both[DG] + (both[MEAN] - mean) * both[D]
        zg = both[ZG] + (both[VALUE] - value) * dg
        self.records[0] = count, weight, value, mean, zg.sum(), dg.sum()

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records.copy())

    def merge(self, part: Part) -> None:
        self._absorb(part.records[0])

    def difference_variance(self, own: Tally, errors: tuple[float, float], gamma: float) -> float:
        record = self.records[0]
        with np.errstate(all="ignore"):
            covariance = record[ZG] / (record[D] * (record[COUNT] - 1))
        return float(errors[0] ** 2 + errors[1] ** 2 - 2 * covariance)
