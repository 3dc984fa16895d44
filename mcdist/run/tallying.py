"""The reducer of evaluations and studies: it fills the tallies of a request."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.workspace import Workspace
from mcdist.exact.discount import check_faded
from mcdist.kernels.scratch import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.run.totals import Request, Totals
from mcdist.run.worker import Reducer
from mcdist.store.packing import Document

REPLAYED = 64  # episodes, to see the rewards of those that were summed


@dataclass
class Tallying:
    """Makes the reducer. Start values are kept apart for the stretches that end at `marks` within each run."""

    request: Request
    marks: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __call__(self, source: Source) -> Reducer:
        return TallyReducer(self, source)

    def ends(self, shard: Shard, run_length: int) -> np.ndarray:
        """The positions at which the shard's stretches end."""
        runs = np.arange(shard.first // run_length, (shard.stop - 1) // run_length + 1)
        ends = (runs[:, None] * run_length + self.marks).ravel()
        return np.append(ends[(ends > shard.first) & (ends < shard.stop)], shard.stop)


class TallyReducer(Reducer):
    def __init__(self, tallying: Tallying, source: Source) -> None:
        self.tallying, self.source = tallying, source
        self.request = tallying.request
        self.totals = Totals(self.request)
        self.scratch = Scratch()
        self.work = Workspace(self.request.facts, source.run_length, source.policy)

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.ends = self.tallying.ends(shard, self.source.run_length)
        self.totals.begin(self.ends)
        self.doubts_cut = self.request.facts.counted_steps is not None

    def summed_blocks(self, shard: Shard) -> Iterator[Episodes] | None:
        if self.request.reads_steps:
            return None
        return self.source.summed_blocks(shard, self.scratch, self.request.facts.gamma)

    def add(self, block: Episodes) -> None:
        self.totals.add(block, self.work)
        self.check_cuts(block)

    def check_cuts(self, block: Episodes) -> None:
        """Refuse a cut for the discount, if the rewards have not faded by then."""
        if self.doubts_cut and block.cut.any():
            self.doubts_cut = False  # once in each shard
            self._check_cut(block)

    def _check_cut(self, block: Episodes) -> None:
        blocks: Iterable[Episodes] = [block]
        if block.summed_steps is not None:  # its steps are gone, so play a few episodes again
            first = int(block.cut.argmax())
            shard = Shard(block.first + first, min(REPLAYED, len(block.cut) - first))
            blocks = self.source.players[block.player or 0].blocks(shard, Scratch())
        for steps in blocks:
            batch = Batch(steps, 0, self.work)
            check_faded(batch.step, batch.reward, self.request.facts.gamma)

    def finish(self, notes: Document) -> pa.RecordBatch:
        return self.totals.drain(notes).to_arrow()


def log_spaced(last: int, per_decade: int) -> np.ndarray:
    """Marks from 1 to `last`."""
    marks = np.round(10 ** (np.arange(per_decade * math.log10(last)) / per_decade)).astype(np.int64)
    return np.unique(np.append(marks[marks < last], last))
