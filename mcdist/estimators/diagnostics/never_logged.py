"""Counts the rows in which a target takes an action that the log never took, and how likely it is to come to one."""

import numpy as np

from mcdist.estimators.base import Slot
from mcdist.estimators.tallies.base import PlainSums, Tally
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.kernels.jit import kernel

# ROWS: those with any probability on such actions. MASS: the sum of that probability.
# LOST_WEIGHT: the same, each times the weight of the steps before it.
# BY_ACTION: from there on, a number for each action, which is above 0 for those in question.
ROWS, MASS, LOST_WEIGHT, BY_ACTION = range(4)


class NeverLoggedSlot(Slot):
    def tally(self, facts: EpisodeFacts) -> Tally:
        return _NeverLoggedSums(facts.actions)


class _NeverLoggedSums(PlainSums):
    def __init__(self, actions: int) -> None:
        self.records = np.zeros((1, BY_ACTION + actions))

    def add(self, batch: Batch) -> None:
        block = batch.block
        never_taken = block.outcomes.never_taken.get(batch.target)
        if never_taken is None:
            return
        lengths = np.bincount(block.episode)
        times = np.ones(lengths.sum()) if block.count is None else np.repeat(block.count, lengths)
        mass = times * never_taken.by_row
        before = weights_before(batch.outcome_ratios(), lengths)
        self.records[0, :BY_ACTION] += times[mass > 0].sum(), mass.sum(), (mass * before)[mass > 0].sum()
        self.records[0, BY_ACTION:] += never_taken.actions


def weights_before(ratio: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """By row of whole episodes: the product of the ratios of its episode's earlier rows."""
    weights = np.empty(len(ratio))
    _fill_weights(np.ascontiguousarray(ratio), lengths, weights)
    return weights


@kernel
def _fill_weights(ratio: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> None:
    row = 0
    for length in lengths:
        weight = 1.0
        for _ in range(length):
            weights[row] = weight
            weight = weight * ratio[row] if ratio[row] else 0.0  # also where it has overflowed
            row += 1
