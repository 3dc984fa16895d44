"""An estimator's terms, summed by cluster."""

import numpy as np
import pyarrow as pa

from mcdist.estimators.tallies.base import Part, Tally, TermSource
from mcdist.estimators.terms.batch import Batch

CLUSTER, X, D, EPISODES = range(4)


class ClusterSums(Tally):
    """The learner has a record for each cluster, as one cluster's episodes may lie in any shards."""

    def __init__(self, estimator: TermSource) -> None:
        self.estimator, self.records = estimator, np.zeros((0, 4))

    def begin(self, ends: np.ndarray) -> None:
        self.pieces: list[np.ndarray] = []

    def add(self, batch: Batch) -> None:
        block = batch.block
        assert block.cluster is not None
        x, d = self.estimator.by_episode(batch).plain()
        count = np.ones(len(x)) if block.count is None else block.count
        self.pieces.append(np.column_stack([block.cluster, count * x, count * d, count]))

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), _pooled(self.pieces))

    def merge(self, part: Part) -> None:
        self.records = _pooled([self.records, part.records])

    def summary(self) -> np.ndarray:
        return self.records[self.records[:, EPISODES] > 0]


def _pooled(pieces: list[np.ndarray]) -> np.ndarray:
    """One record for each cluster, in the order of their first coming, which is the same in every tally."""
    records = np.concatenate(pieces)
    clusters = pa.array(records[:, CLUSTER]).dictionary_encode()
    sums = [np.bincount(clusters.indices, records[:, field]) for field in (X, D, EPISODES)]
    return np.column_stack([clusters.dictionary, *sums])
