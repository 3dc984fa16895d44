"""A bounded sample of a log's episodes, to fit models on. It is spread over the whole log, however that is sorted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.episodes import Episodes
from mcdist.errors import McdistError
from mcdist.estimators.base import Fitting, Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.terms.batch import Batch, EpisodeFacts
from mcdist.policies import models
from mcdist.policies.base import RowPolicy
from mcdist.settings.groups import MAX_EPISODES

MOST_ROWS, MOST_NUMBERS = 200_000, 1 << 25
LOT, FOLD, STEP, ACTION, REWARD, FEATURES = range(6)  # the targets' probabilities follow the features
NOT_WITH_COUNTS = "No model of features can be fitted under columns.count. Give the log with each episode repeated."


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


def take_sample(fitting: Fitting, targets: Sequence[RowPolicy] = ()) -> models.Sample:
    (records,) = fitting.first_pass([_SampleSlot(0, "start", WEIGHTED, targets=targets)], MAX_EPISODES)
    actions = fitting.facts.actions
    end = records.shape[1] - len(targets) * actions
    features, chances = records[:, FEATURES:end], records[:, end:]
    fold, step, action = records[:, [FOLD, STEP, ACTION]].T.astype(np.int64)
    chances = chances.reshape(len(records), len(targets), actions)
    return models.Sample(fold, step, action, records[:, REWARD], features, chances)


@dataclass(frozen=True)
class _SampleSlot(Slot):
    targets: Sequence[RowPolicy] = field(compare=False, kw_only=True)

    def tally(self, facts: EpisodeFacts) -> Tally:
        return _LowestLots(self.targets)


class _LowestLots(Tally):
    """The episodes that drew the lowest lots, which are the same however the log is cut into shards."""

    def __init__(self, targets: Sequence[RowPolicy]) -> None:
        self.targets, self.records = targets, np.zeros((0, 0))

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, 0))

    def add(self, batch: Batch) -> None:
        rows, actions = rows_of(batch.block), batch.block.outcomes.actions
        if rows.count is not None:
            raise McdistError(NOT_WITH_COUNTS)
        assert rows.features is not None
        facts = models.scrambled(rows.episode), models.folds(rows), steps_of(rows), rows.action, rows.reward
        chances = [target.distribution(rows, actions) for target in self.targets]
        self._keep(np.column_stack([*facts, rows.features, *chances]))

    def _keep(self, more: np.ndarray) -> None:
        records = np.concatenate([self.records.reshape(-1, more.shape[1]), more])
        last = min(len(records), MOST_ROWS, MOST_NUMBERS // more.shape[1]) - 1
        self.records = records[records[:, LOT] <= np.partition(records[:, LOT], last)[last]]

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records)

    def merge(self, part: Part) -> None:
        self._keep(part.records)
