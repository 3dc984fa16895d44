"""A log with counts, as the log that has each episode so many times.

Tallies weigh an episode by its count. But a cross-fitted model gives each copy a fold, and so a weight, of its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcdist.errors import McdistError
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.stretch import BLOCK_ROWS, Stretch
from mcdist.store.stored import StoredEpisodes, StoredRows

MOST_ROWS = 1 << 30


class _RepeatedStretch(NamedTuple):
    """Some episodes of the repeated log."""

    stretch: Stretch  # those that they are copies of
    skipped: int  # copies of the first of those, which come before
    episodes: int


class RepeatedLog(StoredEpisodes):
    def __init__(self, log: CheckedLog) -> None:
        counts, steps = [], 0.0
        for rows in log.stretch(0, log.episodes).batches():
            assert rows.count is not None
            counts.append(rows.count.astype(np.int64))
            steps += (rows.count * rows.lengths).sum()
        if not steps:
            raise McdistError("columns.count is 0 in every row, so the log has no episodes.")
        if steps > MOST_ROWS:
            raise McdistError(
                f"Under columns.count the log stands for {steps:,.0f} rows, and models are fitted for at most "
                f"{MOST_ROWS:,}. Give the columns as the state, in place of features."
            )
        self.log = log
        self.ends = np.concatenate(counts).cumsum()  # of each episode's copies
        self.episodes, self.steps = int(self.ends[-1]), int(steps)
        self.space, self.cost, self.column_labels = log.space, log.cost, log.column_labels
        self.recurs, self.start_state = self.steps > self.episodes, log.start_state
        self.features = log.features

    def stretch(self, first: int, stop: int) -> _RepeatedStretch:
        begin, last = np.searchsorted(self.ends, [first, stop - 1], "right").tolist()
        before = int(self.ends[begin - 1]) if begin else 0
        return _RepeatedStretch(self.log.stretch(begin, last + 1), first - before, stop - first)

    @staticmethod
    def read(copies: _RepeatedStretch) -> Iterator[StoredRows]:
        first, stop = copies.skipped, copies.skipped + copies.episodes  # among the copies of the batch at hand
        for rows in copies.stretch.batches():
            assert rows.count is not None
            ends = rows.count.astype(np.int64).cumsum()
            size = max(BLOCK_ROWS // int(rows.lengths.max()), 1)
            for begin in range(max(first, 0), min(stop, ends[-1]), size):
                positions = np.arange(begin, min(begin + size, stop, ends[-1]))
                yield _taken(rows, np.searchsorted(ends, positions, "right"))
            first, stop = first - ends[-1], stop - ends[-1]

    def identity(self) -> object:
        return self.log.identity()


def _taken(rows: StoredRows, episodes: np.ndarray) -> StoredRows:
    """These episodes, each as one that occurred once."""
    lengths = rows.lengths[episodes]
    shift = (rows.lengths.cumsum() - rows.lengths)[episodes] - (lengths.cumsum() - lengths)
    places = np.arange(lengths.sum()) + np.repeat(shift, lengths)
    chances = {name: column[places] for name, column in rows.chances.items()}
    columns = {name: column[places] for name, column in rows.columns.items()}
    columns["count"] = np.ones(len(places))
    taken = StoredRows(lengths, rows.cut[episodes], rows.pair[places], rows.reward[places], chances, columns)
    taken.outputs = {name: column[places] for name, column in rows.outputs.items()}
    taken.cluster = None if rows.cluster is None else rows.cluster[episodes]
    taken.segment = None if rows.segment is None else rows.segment[episodes]
    return taken
