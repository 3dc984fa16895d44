"""A bounded sample of a log's episodes, to fit models on. It is spread over the whole log, however that is sorted."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.episodes import Episodes
from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.batch import Batch
from mcdist.estimators.request import Request
from mcdist.estimators.tally import Part, Tally
from mcdist.estimators.totals import Totals
from mcdist.policies import models
from mcdist.policies.base import RowPolicy
from mcdist.settings.groups import MAX_EPISODES

MOST_ROWS, MOST_NUMBERS = 200_000, 1 << 25
LOT, FOLD, STEP, ACTION, REWARD, FEATURES = range(6)  # the targets' probabilities follow the features
NOT_WITH_COUNTS = "Nothing can be cross-fitted under columns.count. Give the log with each episode repeated."

FirstPass = Callable[[Request, int], Totals]


def rows_of(block: Episodes) -> LogRows:
    """A log's block, as policies take it."""
    outcomes = block.outcomes
    by_row = outcomes.state, outcomes.pair % outcomes.actions, outcomes.reward, outcomes.behavior(), outcomes.columns
    return LogRows(block.first, np.bincount(block.episode), block.cut, *by_row)


def steps_of(rows: LogRows) -> np.ndarray:
    starts = rows.lengths.cumsum() - rows.lengths
    return np.arange(len(rows.action)) - np.repeat(starts, rows.lengths)


def take_sample(request: Request, first_pass: FirstPass, targets: Sequence[RowPolicy] = ()) -> models.Sample:
    if "count" in request.columns:
        raise McdistError(NOT_WITH_COUNTS)
    sampling = _Sampling((_Drawn(targets),), request.on_policy, request.gamma, request.actions, request.recurs)
    records = first_pass(sampling, MAX_EPISODES)[sampling.slots[0]]
    end = records.shape[1] - len(targets) * request.actions
    features, chances = records[:, FEATURES:end], records[:, end:]
    fold, step, action = records[:, [FOLD, STEP, ACTION]].T.astype(np.int64)
    chances = chances.reshape(len(records), len(targets), request.actions)
    return models.Sample(fold, step, action, records[:, REWARD], features, chances)


class _Sampling(Request):
    @functools.cached_property
    def slots(self) -> list[Slot]:
        return [Slot(0, "start", self.estimators[0])]


@dataclass
class _Drawn(Estimator):
    targets: Sequence[RowPolicy]

    def tally(self, slot: Slot) -> Tally:
        return _Rows(slot, self.targets)


class _Rows(Tally):
    """The episodes that drew the lowest lots, which are the same however the log is cut into shards."""

    def __init__(self, slot: Slot, targets: Sequence[RowPolicy]) -> None:
        self.slot, self.targets, self.records = slot, targets, np.zeros((0, 0))

    def begin(self, ends: np.ndarray) -> None:
        self.records = np.zeros((0, 0))

    def add(self, batch: Batch) -> None:
        rows, actions = rows_of(batch.block), batch.block.outcomes.actions
        facts = models.scrambled(rows.episode), models.folds(rows), steps_of(rows), rows.action, rows.reward
        chances = [target.distribution(rows, actions) for target in self.targets]
        self._keep(np.column_stack([*facts, rows.columns["features"], *chances]))

    def _keep(self, more: np.ndarray) -> None:
        records = np.concatenate([self.records.reshape(-1, more.shape[1]), more])
        last = min(len(records), MOST_ROWS, MOST_NUMBERS // more.shape[1]) - 1
        self.records = records[records[:, LOT] <= np.partition(records[:, LOT], last)[last]]

    def drain(self) -> Part:
        return Part(np.zeros(1, np.int64), self.records)

    def merge(self, part: Part) -> None:
        self._keep(part.records)
