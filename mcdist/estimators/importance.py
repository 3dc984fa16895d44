"""Importance sampling, in the forms that one backward pass gives (Sutton and Barto, sections 5.5 to 5.9)."""

from mcdist.estimators.base import Estimator
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.passes import Recurrence
from mcdist.estimators.terms.samples import Terms


class Backward(Estimator):
    """An estimator whose terms the backward pass gives."""

    reads_states = False
    is_plain_mean = True
    normalised = False  # whether it divides by the sum of the weights, rather than by the number of episodes

    def recurrence(self, batch: Batch) -> Recurrence:
        return Recurrence()

    def by_episode(self, batch: Batch) -> Terms:
        terms = batch.by_episode(self.recurrence(batch))
        return terms if self.normalised else terms.unweighted()

    def by_visit(self, batch: Batch, scope: str) -> Terms:
        terms = batch.by_visit(self.recurrence(batch), scope)
        return terms if self.normalised else terms.unweighted()

    def simplest(self, on_policy: bool, gamma: float) -> Estimator:
        return WEIGHTED if on_policy else self


class Ordinary(Backward):
    """The mean of W G."""

    name = exact_variance = "ordinary"
    reads_steps = False


class Weighted(Backward):
    """Σ W G / Σ W."""

    name = exact_variance = "weighted"
    reads_steps = False
    normalised = True


class PerDecision(Backward):
    """Each reward is weighted only by the ratios up to its own step."""

    name = exact_variance = "per_decision"

    def recurrence(self, batch: Batch) -> Recurrence:
        return Recurrence(leak=1.0)


class DiscountingAware(Backward):
    """Discounting is a chance of stopping, after which no ratio matters."""

    name = "discounting_aware"

    def recurrence(self, batch: Batch) -> Recurrence:
        return Recurrence(leak=1.0 - batch.gamma)

    def simplest(self, on_policy: bool, gamma: float) -> Estimator:
        if on_policy:
            return WEIGHTED
        if gamma == 1:
            return WEIGHTED if self.normalised else ORDINARY
        return self


class WeightedDiscountingAware(DiscountingAware):
    name = "weighted_discounting_aware"
    normalised = True


ORDINARY, WEIGHTED = Ordinary(), Weighted()
