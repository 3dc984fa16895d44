"""Weights that are surely no larger, or no smaller, than the true ones, where a log's probabilities were rounded.

Both ends of the guaranteed interval are lower bounds on a mean of weights times something that is never negative.
So smaller weights widen it, and it holds whatever the probabilities were before rounding. Under `min_behavior_prob`
there are upper bounds too, which need the larger weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcdist.estimators.importance import WEIGHTED, Backward
from mcdist.estimators.intervals.guaranteed import by_largest_weight
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.passes import Recurrence


@dataclass(frozen=True)
class Rounding:
    """A true probability is within absolute + relative * p of the logged p."""

    absolute: float = 0.0
    relative: float = 0.0

    def error(self, logged: np.ndarray) -> np.ndarray:
        return self.absolute + self.relative * logged


@dataclass(frozen=True)
class LeastWeights(Backward):
    behavior: Rounding
    targets: tuple[Rounding, ...]

    name = "weighted, allowing for rounding"
    normalised = True

    def recurrence(self, batch: Batch) -> Recurrence:
        behavior = batch.block.outcomes.behavior()
        target = batch.outcome_ratios() * behavior
        least = np.maximum(target - self.targets[batch.target].error(target), 0)
        return Recurrence(ratio=least / np.minimum(behavior + self.behavior.error(behavior), 1))


@dataclass(frozen=True)
class GreatestWeights(Backward):
    behavior: Rounding
    targets: tuple[Rounding, ...]
    min_behavior_prob: float

    name = "weighted, at the most that rounding allows"
    normalised = True

    def recurrence(self, batch: Batch) -> Recurrence:
        behavior = batch.block.outcomes.behavior()
        target = batch.outcome_ratios() * behavior
        greatest = np.minimum(target + self.targets[batch.target].error(target), 1)
        return Recurrence(ratio=greatest / np.maximum(behavior - self.behavior.error(behavior), self.min_behavior_prob))


@dataclass(frozen=True)
class WeightBound:
    """What `min_behavior_prob` says of a log's weights."""

    min_behavior_prob: float
    longest: int  # the steps of the log's longest episode
    rounding: LeastWeights | None

    @property
    def estimator(self) -> Backward:
        """The one whose tally `interval` reads."""
        if self.rounding is None:
            return WEIGHTED
        return GreatestWeights(self.rounding.behavior, self.rounding.targets, self.min_behavior_prob)

    def interval(self, records: np.ndarray, bounds: Sequence[float], miss: float) -> np.ndarray:
        """A longer episode might have come, so the intervals for all lengths share the chance of a miss."""
        miss /= self.longest * (self.longest + 1)
        return by_largest_weight(records, bounds, miss, self.min_behavior_prob**-self.longest)
