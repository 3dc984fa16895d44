"""Another estimator's terms, averaged with a constant step size (Sutton and Barto, section 6.1)."""

import numpy as np

from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.intervals.figures import Figures
from mcdist.estimators.intervals.reading import Reading, judged_by_weights
from mcdist.estimators.tallies.base import Tally
from mcdist.estimators.tallies.moments import resized
from mcdist.estimators.tallies.updates import COUNT, MASS, VALUE, Updates
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.exact.variance import Variances

NEVER_SETTLES = "A constant step size never settles, so it has no interval. Leave out step_size for one."
DIVERGED = (
    "The updates overshot, as they do where step_size times an episode's weight exceeds 1, so there is no value. "
    "Lower step_size, or leave it out."
)
MOST_MASS = 1.02  # beyond it, the value may lie outside the returns by more than 1% of their range


class ConstantStep(Estimator):
    by_stretch = False

    def __init__(self, inner: Estimator, alpha: float) -> None:
        self.inner, self.alpha = inner, alpha
        self.name = f"{inner.name}, with a constant step size"
        self.reads_steps = inner.reads_steps

    def tally(self, slot: Slot, facts: EpisodeFacts) -> Tally:
        return Updates(self.inner, slot.scope, slot.visits, self.alpha)

    def read(
        self, slot: Slot, records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        reading = judged_by_weights(weights, exact, confidence)
        records = resized(records, len(weights.value))
        reading.value = np.where(records[:, COUNT] > 0, records[:, VALUE], np.nan)
        diverged = ~(records[:, MASS] <= MOST_MASS)
        reading.value[diverged] = np.inf  # which results give as null, and a study counts as an infinite error
        reading.veto(diverged, DIVERGED)
        reading.veto(True, NEVER_SETTLES)
        return reading
