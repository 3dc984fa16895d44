"""An estimator's terms, summed by cluster."""

import numpy as np

from mcdist.core.distinct import DistinctKeys
from mcdist.estimators.tallies.base import Part, Tally, TermSource
from mcdist.estimators.terms.batch import Batch

CLUSTER, X, D, EPISODES = range(4)
FIELDS = 4


class ClusterSums(Tally):
    """The learner has a record for each cluster, as one cluster's episodes may lie in any shards."""

    def __init__(self, estimator: TermSource) -> None:
        self.estimator, self.records = estimator, np.zeros((0, FIELDS))

    def begin(self, ends: np.ndarray) -> None:
        self.pool = _Pool()

    def add(self, batch: Batch) -> None:
        block = batch.block
        assert block.cluster is not None
        x, d = self.estimator.by_episode(batch).plain()
        count = np.ones(len(x)) if block.count is None else block.count
        self.pool.add(block.cluster, count * x, count * d, count)

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.pool.records())

    def merge(self, part: Part) -> None:
        pool = _Pool()
        pool.add(*self.records.T)
        pool.add(*part.records.T)
        self.records = pool.records()

    def summary(self) -> np.ndarray:
        return self.records[self.records[:, EPISODES] > 0]


class _Pool:
    """One record for each cluster, in the order of their first coming, which is the same in every tally."""

    def __init__(self) -> None:
        self.clusters = DistinctKeys()
        self.sums = np.zeros((FIELDS - 1, 0))

    def add(self, cluster: np.ndarray, *terms: np.ndarray) -> None:
        place = self.clusters.number(cluster.astype(np.uint64)[:, None])
        if self.clusters.count > self.sums.shape[1]:
            self.sums = np.pad(self.sums, ((0, 0), (0, self.clusters.count)))
        for sums, values in zip(self.sums, terms, strict=True):
            np.add.at(sums, place, values)

    def records(self) -> np.ndarray:
        return np.column_stack([self.clusters.keys, *self.sums[:, : self.clusters.count]])
