"""Reads a target's metrics off the tallies, each as its start value is read."""

import numpy as np

from mcdist.estimators.base import Slot
from mcdist.estimators.intervals.figures import Figures
from mcdist.estimators.intervals.gate import REASONS
from mcdist.estimators.intervals.reading import Reading
from mcdist.exact.answers import Exact
from mcdist.results.estimates import Estimate, MetricEstimate
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.differences import differences
from mcdist.tasks.estimating.targets import Target

CUT_FOR_DISCOUNT = "Episodes were cut only where the discount had faded, and a metric is not discounted. Set max_steps."
UNSUPPORTED = (
    "The target puts {mass:.2%} of its probability on actions never logged in their state, which could move the "
    "metric by a standard error or more. Log those actions, or use a target that avoids them."
)
SPREADS_IN_RANGE = 6  # no range is known for a metric, so it is taken to be so many standard deviations


class _OfMetrics(Target):
    """A target with its metrics as its estimators. Exact answers and `return_range` hold for the return alone."""

    has_finite_weights = True

    @classmethod
    def of(cls, target: Target) -> "_OfMetrics":
        variances = target.exact.variances
        own = cls(target.number, Exact(), target.questions.of_metrics, target.confidence, target.stop)
        own.has_finite_weights = variances is None or bool(np.isfinite(variances.weight_square))
        return own

    @property
    def unsupported(self) -> None:
        return None

    def is_users(self, slot: Slot) -> bool:
        return False

    def read(self, totals: Totals, slot: Slot, records: np.ndarray, weights: Figures) -> Reading:
        reading = super().read(totals, slot, records, weights)
        counts, uncertainty = totals.counts, self.sampling.uncertainty
        reading.veto(not self.has_finite_weights, REASONS["infinite"])
        if self.sampling.horizon is not None and counts.truncated:
            reading.value = np.full(1, np.nan)
            reading.veto(True, CUT_FOR_DISCOUNT)
        if uncertainty and (mass := uncertainty.unsupported[self.number]):
            share = mass * counts.steps / counts.episodes
            may_move = share * SPREADS_IN_RANGE * np.sqrt(counts.episodes) >= 1
            reading.veto(self.behavior_estimated or may_move, UNSUPPORTED.format(mass=mass))
        return reading

    def estimate(self, name: str, reading: Reading) -> Estimate:
        return super().estimate("weighted", reading)


def metric_estimates(target: Target, reference: Target | None, totals: Totals) -> dict[str, MetricEstimate]:
    """A target's metrics, by name. With a `reference`, each has its paired difference from that."""
    if not target.questions.metrics:
        return {}
    own = _OfMetrics.of(target)
    estimates = own.estimates(totals)
    gains = differences(own, _OfMetrics.of(reference), totals) if reference else {}
    return {
        metric.label: MetricEstimate(**vars(estimates[metric.name]), difference=gains.get(metric.name))
        for metric in target.questions.metrics
    }
