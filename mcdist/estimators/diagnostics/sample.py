"""A random sample of a log's episodes, which the main pass keeps for the diagnostics.

An episode is drawn by its position alone, so the sample is the same however the log is cut into shards.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mcdist.core.columns import Column, LogRows
from mcdist.core.episodes import Episodes, look_up
from mcdist.core.features import Feature, Features
from mcdist.estimators.base import Slot
from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.kernels.jit import kernel

USUAL_ROWS = 1 << 16
LEAST_SHARE = 1 / 32  # of a larger log, whose smaller errors call for a finer test
MOST_NUMBERS = 1 << 23
FIELDS = 6  # which every record begins with


@dataclass
class LogSample:
    """Whole episodes, one after another, each in time order."""

    rows: LogRows  # its clusters are the episodes' own positions if the log has none
    share: float  # the chance that an episode was drawn
    ratios: np.ndarray  # by [target, row]
    lacking: np.ndarray  # by [target, row]: the probability of actions that the log never took
    users: np.ndarray  # by [column, row]


@dataclass(frozen=True)
class SampleLayout:
    """What a record holds of a row, beyond its episode, count, cluster, state, action and reward."""

    targets: int
    users: int  # columns
    features: tuple[Feature, ...]
    policy_columns: Mapping[str, Column]  # those that targets read

    @property
    def widths(self) -> list[int]:
        of_policies = [len(column.headers) for column in self.policy_columns.values()]
        return [FIELDS, self.targets, self.targets, self.users, len(self.features), *of_policies]

    def share_of(self, log_rows: float) -> float:
        """The share of a log's episodes to draw."""
        return min(max(USUAL_ROWS / log_rows, LEAST_SHARE), MOST_NUMBERS / sum(self.widths) / log_rows, 1)

    def records(self, block: Episodes, episode: np.ndarray, row: np.ndarray) -> np.ndarray:
        """The records of these rows of a block, which lie in these of its episodes."""
        outcomes = block.outcomes
        records = np.zeros((sum(self.widths), len(row))).T  # a column at a time is quicker to fill
        fields, ratios, lacking, users, features, *policy_columns = self._parts(records)
        fields[0] = block.first + episode
        fields[1] = 1 if block.count is None else block.count[episode]
        fields[2] = fields[0] if block.cluster is None else block.cluster[episode]
        fields[3:5] = np.divmod(outcomes.pair[row], np.uint32(outcomes.actions))
        fields[5] = outcomes.reward[row]
        for target in range(self.targets):
            ratio = outcomes.ratio(target)
            ratios[target] = 1 if ratio is None else ratio[row]
        for target, never_taken in outcomes.never_taken.items():
            lacking[target] = never_taken.by_row[row]
        if outcomes.users is not None:
            users[:] = outcomes.users.take(row, axis=0).T
        if outcomes.features is not None:
            features[:] = outcomes.features.matrix.take(row, axis=0).T
        for name, column in zip(self.policy_columns, policy_columns, strict=True):
            column[:] = outcomes.policy_columns[name][row].T
        return records

    def read(self, records: np.ndarray, share: float) -> LogSample:
        fields, ratios, lacking, users, features, *policy_columns = self._parts(np.asfortranarray(records))
        episode, count, cluster, state, action, reward = fields
        starts = np.flatnonzero(np.diff(episode, prepend=-1))
        columns = {}
        for (name, column), values in zip(self.policy_columns.items(), policy_columns, strict=True):
            columns[name] = values[0] if column.kind == "action" else values.T
        rows = LogRows(
            first=1,  # policies are audited on the log's first episodes, and need not be again
            lengths=np.diff(starts, append=len(episode)),
            cut=np.zeros(len(starts), bool),
            state=state.astype(np.int64),
            action=action.astype(np.int64),
            reward=reward,
            behavior=np.ones(len(episode)),
            columns=columns,
            features=Features(self.features, features.T) if self.features else None,
            count=count[starts],
            cluster=cluster[starts].astype(np.int64),
        )
        return LogSample(rows, share, ratios, lacking, users)

    def _parts(self, records: np.ndarray) -> list[np.ndarray]:
        """Views by [column, row]."""
        return np.split(records.T, np.cumsum(self.widths)[:-1])


@dataclass(frozen=True)
class SampleSlot(Slot):
    layout: SampleLayout = field(compare=False, kw_only=True)
    share: float = field(compare=False, kw_only=True)

    def tally(self, facts: EpisodeFacts) -> Tally:
        return _DrawnRows(self.layout, self.share)


@kernel
def _draw(first: int, bar: np.uint64, is_drawn: np.ndarray) -> None:
    """An episode is drawn if the upper half of its position's hash is at most `bar`."""
    for episode in range(len(is_drawn)):
        bits = np.uint64(first + 1 + episode) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        is_drawn[episode] = bits >> np.uint64(32) <= bar


class _DrawnRows(Tally):
    def __init__(self, layout: SampleLayout, share: float) -> None:
        self.layout = layout
        self.bar = np.uint64(share * 2**32)
        self.pieces = [np.zeros((0, sum(layout.widths)))]

    @property
    def records(self) -> np.ndarray:
        if len(self.pieces) > 1:
            self.pieces = [np.concatenate(self.pieces)]
        return self.pieces[0]

    @records.setter
    def records(self, records: np.ndarray) -> None:
        self.pieces = [records]

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, sum(self.layout.widths)))

    def add(self, batch: Batch) -> None:
        block = batch.block
        is_drawn = np.empty(len(block.cut), bool)
        _draw(block.first, self.bar, is_drawn)
        if block.longest == 1:
            episode = row = np.flatnonzero(is_drawn)
        else:  # a block interleaves its episodes' steps, but its outcomes lie one episode after another
            steps = np.flatnonzero(look_up(is_drawn, block.episode))
            episode = np.sort(block.episode[steps]).astype(np.int64)
            row = np.sort(block.outcome[steps]).astype(np.int64)
        self.pieces.append(self.layout.records(block, episode, row))

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records)

    def merge(self, part: Part) -> None:
        self.pieces.append(part.records)
