"""Weights that are surely no larger than the true ones, where a log's probabilities were rounded.

Both ends of the guaranteed interval are lower bounds on a mean of weights times something that is never negative.
So smaller weights widen it, and it holds whatever the probabilities were before rounding.
"""

from dataclasses import dataclass

import numpy as np

from mcdist.estimators.importance import Backward
from mcdist.estimators.terms.batch import Batch, Recurrence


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
