"""Weighted per-decision importance sampling: the sum over t of gamma^t sum(w_t R_t) / sum(w_t)."""

from collections.abc import Callable

import numpy as np

from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.figures import Figures
from mcdist.estimators.intervals.reading import Reading, judged_by_weights
from mcdist.estimators.tallies.base import Tally
from mcdist.estimators.tallies.steps import GROUPS, StepMoments
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.exact.variance import Variances
from mcdist.settings.groups import EstimateSettings


class WeightedPerDecision(Estimator):
    name = "weighted_per_decision"
    reads_states = by_stretch = False
    folds = GROUPS

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> Estimator:
        if settings.by_visit or settings.step_size:
            raise McdistError(f"{self.name} is defined only for values=start and visits=first, without step_size.")
        return self

    def simplest(self, on_policy: bool, gamma: float) -> Estimator:
        return WEIGHTED if on_policy else self

    def tally(self, slot: Slot, facts: EpisodeFacts) -> Tally:
        return StepMoments(facts.gamma)

    def read(
        self, slot: Slot, records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        from scipy.special import stdtrit

        reading = judged_by_weights(weights, exact, confidence)
        reading.value, reading.error = records.T
        students_t = round(float(stdtrit(GROUPS - 1, (1 + confidence) / 2)), 6)
        reading.reach = np.full(reading.reach.shape, students_t)
        return reading

    def pairing(self, own: Slot, reference: Slot) -> list[Slot]:
        if own.estimator is not self and reference.estimator is not self:
            return super().pairing(own, reference)
        return [Slot(own.target, "start", self), Slot(reference.target, "start", self)]
