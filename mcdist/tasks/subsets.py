"""Parts of stored episodes, to learn from some and judge on others."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes
from mcdist.errors import McdistError
from mcdist.kernels.scratch import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.run.worker import Reducer

SEED = 0  # data take no seed, and a split must be the same in every run
MOST_DEALT_EXACTLY = 10**9 - 1  # episodes, which is NumPy's limit
NO_EPISODES = "columns.count is 0 in every row, so the log has no episodes."

MakeReducer = Callable[[Source], Reducer]


@dataclass(frozen=True, eq=False)
class Subset:
    """The episodes at the positions from `begin` up to `end`. Each counts so many times, if there is a `count`."""

    begin: int
    end: int
    count: np.ndarray | None = None  # by position, from 0

    @property
    def episodes(self) -> int:
        return self.end - self.begin if self.count is None else int(self.count.sum())

    def reducer(self, make: MakeReducer) -> MakeReducer:
        """Makes a reducer that sees the episodes with this subset's counts."""
        return make if self.count is None else functools.partial(_Recounting, make, self.count)


class _Recounting(Reducer):
    def __init__(self, make: MakeReducer, count: np.ndarray, source: Source) -> None:
        self.inner = make(source)
        self.count = count

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.inner.begin(shard, snapshot)

    def add(self, block: Episodes) -> None:
        self.inner.add(replace(block, count=self.count[block.first : block.first + len(block.cut)]))

    def finish(self, notes: dict[str, object]) -> pa.RecordBatch:
        return self.inner.finish(notes)


class Splitter:
    """Cuts a source's first `positions` into subsets that are independent of each other.

    Plain episodes keep their order. Counted ones have none, since their rows were grouped, so their copies are dealt
    out at random. Clusters are too, and each stays whole.
    """

    def __init__(self, source: Source, positions: int) -> None:
        self.positions = positions
        self.count, self.cluster = _counts_and_clusters(source, positions)
        if not self.episodes:
            raise McdistError(NO_EPISODES)

    @property
    def episodes(self) -> int:
        """The number of episodes, with each copy counted."""
        return self.positions if self.count is None else int(self.count.sum())

    def split(self, ends: Sequence[int]) -> list[Subset]:
        """Subsets that end after so many episodes in all, or as near as clusters allow. The last end is `episodes`."""
        if self.count is None:
            return [Subset(begin, end) for begin, end in itertools.pairwise([0, *ends])]
        rng = np.random.default_rng(SEED)
        if self.cluster is None:
            counts = _deal_copies(self.count, np.diff([0, *ends]), rng)
        else:
            counts = _deal_clusters(self.count, self.cluster, ends, rng)
        return [Subset(0, self.positions, count.astype(float)) for count in counts]


def _counts_and_clusters(source: Source, positions: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Each episode's count and cluster, where the source has them. With clusters there are always counts."""
    counts, clusters = [], []
    for block in source.blocks(source.load(Shard(0, positions)), Scratch()):
        if block.count is None and block.cluster is None:
            return None, None
        counts.append(np.ones(len(block.cut), np.int64) if block.count is None else block.count.astype(np.int64))
        if block.cluster is not None:
            clusters.append(block.cluster.copy())
    return np.concatenate(counts), np.concatenate(clusters) if clusters else None


def _deal_copies(count: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The counts in each subset, as if the copies were shuffled and then cut into runs of these sizes."""
    dealt = []
    left = count
    for size in sizes[:-1]:
        if left.sum() <= MOST_DEALT_EXACTLY:
            taken = rng.multivariate_hypergeometric(left, size)
        else:
            taken = rng.binomial(left, size / left.sum())
        dealt.append(taken)
        left = left - taken
    return [*dealt, left]


def _deal_clusters(
    count: np.ndarray, cluster: np.ndarray, ends: Sequence[int], rng: np.random.Generator
) -> list[np.ndarray]:
    """The clusters are shuffled, and each goes to the subset that its middle falls in."""
    numbers, place = np.unique(cluster, return_inverse=True)
    place = rng.permutation(len(numbers))[place]
    sizes = np.bincount(place, count)
    middles = sizes.cumsum() - sizes / 2
    subset = np.searchsorted(ends[:-1], middles)[place]
    return [count * (subset == number) for number in range(len(ends))]
