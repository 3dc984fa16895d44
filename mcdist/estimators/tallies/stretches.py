"""An estimator's terms, summed over short stretches of episodes, so that any two policies can be paired afterwards."""

import numpy as np

from mcdist.estimators.tallies.base import Part, Tally, TermSource
from mcdist.estimators.terms.batch import Batch

SUM, LOWEST, HIGHEST = range(3)


class StretchSums(Tally):
    """A record for each stretch of a shard. It is for a plain mean, whose D is 1."""

    def __init__(self, estimator: TermSource) -> None:
        self.estimator = estimator

    def begin(self, ends: np.ndarray) -> None:
        self.ends = ends
        self.records = np.tile([0.0, np.inf, -np.inf], (len(ends), 1))

    def add(self, batch: Batch) -> None:
        x, first = self.estimator.by_episode(batch).x, batch.block.first
        begin, last = np.searchsorted(self.ends, [first, first + len(x) - 1], "right")
        starts = np.append(0, self.ends[begin:last] - first)
        records = self.records[begin : last + 1]
        records[:, SUM] += np.add.reduceat(x, starts)
        records[:, LOWEST] = np.minimum(records[:, LOWEST], np.minimum.reduceat(x, starts))
        records[:, HIGHEST] = np.maximum(records[:, HIGHEST], np.maximum.reduceat(x, starts))

    def drain(self) -> Part:
        return Part(self.ends, self.records)
