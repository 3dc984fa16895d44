"""A bounded sample of a log's episodes, to fit models on. It is spread over the whole log, however that is sorted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.episodes import Episodes
from mcdist.core.features import Features
from mcdist.estimators.base import Fitting, Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.policies.crossfit import TrainingRows, folds, scrambled
from mcdist.policies.rows import RowPolicy
from mcdist.settings.groups import MAX_EPISODES

MOST_ROWS, MOST_NUMBERS = 200_000, 1 << 25
LOT, FOLD, STEP, ACTION, REWARD, FEATURES = range(6)  # the targets' probabilities follow the features


def rows_of(block: Episodes) -> LogRows:
    """A log's block, as policies take it."""
    outcomes = block.outcomes
    return LogRows(
        block.first + block.copy,
        np.bincount(block.episode),
        block.cut,
        outcomes.state,
        outcomes.pair % outcomes.actions,
        outcomes.reward,
        outcomes.behavior(),
        outcomes.policy_columns,
        outcomes.features,
        block.count,
        block.cluster,
    )


def steps_of(rows: LogRows) -> np.ndarray:
    starts = rows.lengths.cumsum() - rows.lengths
    return np.arange(len(rows.action)) - np.repeat(starts, rows.lengths)


def training_rows(fitting: Fitting, targets: Sequence[RowPolicy] = ()) -> TrainingRows:
    """The sample, with the probabilities that these targets give each action in its rows."""
    if len(targets) not in fitting.samples:  # the behavior and Q may share one
        slot = _TrainingSlot(0, "start", WEIGHTED, targets=targets)
        (fitting.samples[len(targets)],) = fitting.first_pass([slot], MAX_EPISODES)
    records = fitting.samples[len(targets)]
    end = FEATURES + len(fitting.features)
    features = Features(fitting.features, records[:, FEATURES:end])
    chances = records[:, end:].reshape(len(records), len(targets), fitting.facts.actions)
    fold, step, action = records[:, [FOLD, STEP, ACTION]].T.astype(np.int64)
    return TrainingRows(fold, step, action, records[:, REWARD], features, chances)


@dataclass(frozen=True)
class _TrainingSlot(Slot):
    targets: Sequence[RowPolicy] = field(compare=False, kw_only=True)

    def tally(self, facts: EpisodeFacts) -> Tally:
        return _LowestLots(self.targets)


class _LowestLots(Tally):
    """The episodes that drew the lowest lots, which are the same however the log is cut into shards."""

    def __init__(self, targets: Sequence[RowPolicy]) -> None:
        self.targets = targets
        self.records = np.zeros((0, 0))

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, 0))

    def add(self, batch: Batch) -> None:
        rows = rows_of(batch.block)
        assert rows.features is not None and rows.count is None  # a log with counts is repeated for models
        fields = scrambled(rows.episode), folds(rows), steps_of(rows), rows.action, rows.reward
        chances = [target.distribution(rows, batch.block.outcomes.actions) for target in self.targets]
        self._keep(np.column_stack([*fields, rows.features.matrix, *chances]))

    def _keep(self, more: np.ndarray) -> None:
        width = more.shape[1]
        records = np.concatenate([self.records.reshape(-1, width), more])
        last = min(len(records), MOST_ROWS, MOST_NUMBERS // width) - 1
        highest_lot = np.partition(records[:, LOT], last)[last]
        self.records = records[records[:, LOT] <= highest_lot]

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records)

    def merge(self, part: Part) -> None:
        self._keep(part.records)
