"""An estimator's terms, summed by cluster."""

import numpy as np

from mcdist.core.distinct import DistinctKeys
from mcdist.estimators.tallies.base import Part, Tally, TermSource
from mcdist.estimators.tallies.moments import grown
from mcdist.estimators.terms.batch import Batch
from mcdist.kernels.jit import kernel

CLUSTER, X, D, EPISODES = range(4)
FIELDS = 4


@kernel
def _add(place: np.ndarray, x: np.ndarray, d: np.ndarray, count: np.ndarray, records: np.ndarray) -> None:
    for i in range(len(place)):
        record = records[place[i]]
        record[X] += x[i]
        record[D] += d[i]
        record[EPISODES] += count[i]


class ClusterSums(Tally):
    """A record for each cluster, in the order of their first coming, which is the same in every tally.

    The learner has them all, as one cluster's episodes may lie in any shards.
    """

    def __init__(self, estimator: TermSource) -> None:
        self.estimator = estimator
        self.records = np.zeros((0, FIELDS))

    @property
    def records(self) -> np.ndarray:
        return self._room[: self._clusters.count]

    @records.setter
    def records(self, records: np.ndarray) -> None:
        self._clusters = DistinctKeys()
        self._room = np.zeros((0, FIELDS))
        self._add(*records.T)

    def _add(self, cluster: np.ndarray, x: np.ndarray, d: np.ndarray, count: np.ndarray) -> None:
        known = self._clusters.count
        place = self._clusters.number(cluster.astype(np.uint64)[:, None])
        self._room = grown(self._room, self._clusters.count)
        self.records[known:, CLUSTER] = self._clusters.keys[known:, 0]
        _add(place, x, d, count, self._room)

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, FIELDS))

    def add(self, batch: Batch) -> None:
        block = batch.block
        assert block.cluster is not None
        x, d = self.estimator.by_episode(batch).plain()
        count = np.ones(len(x)) if block.count is None else block.count
        self._add(block.cluster, count * x, count * d, count)

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records)

    def merge(self, part: Part) -> None:
        self._add(*part.records.T)

    def summary(self) -> np.ndarray:
        return self.records[self.records[:, EPISODES] > 0]
