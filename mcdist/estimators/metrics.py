"""A metric, estimated as a return is: ΣWx / ΣW for a mean, and ΣWx / ΣWd for a ratio of two."""

from collections.abc import Iterable, Mapping

import numpy as np

from mcdist.core.metrics import MOST_METRICS, Aggregate, Metric
from mcdist.core.model_checks import MAX_REWARD
from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.intervals.figures import Figures
from mcdist.estimators.intervals.gate import ENOUGH
from mcdist.estimators.intervals.reading import Reading, enough_evidence
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.samples import Terms
from mcdist.exact.variance import Variances
from mcdist.settings.groups import EstimateSettings

LARGEST = MAX_REWARD * 1e8  # of an aggregate, whose fourth power must be a float after weighting


def checked(batch: Batch, aggregate: Aggregate) -> np.ndarray:
    """An aggregate that every episode must have."""
    values = batch.aggregate(aggregate)
    if -LARGEST <= values.min() and values.max() <= LARGEST:
        return values
    place = int(np.argmin(np.abs(values) <= LARGEST))
    episode = batch.block.first + place
    if np.isnan(values[place]):
        raise McdistError(f"No step of episode {episode} gives {aggregate.output}, and a metric needs it in each.")
    raise McdistError(f"Episode {episode} has {aggregate}={values[place]:g}; a metric must be within ±{LARGEST:g}.")


class MetricMean(Estimator):
    reads_steps = reads_states = False  # a source that sums its episodes carries their aggregates too
    is_plain_mean = True
    is_of_return = False

    def __init__(self, label: str, metric: Metric) -> None:
        self.label, self.metric = label, metric
        self.name = f"the metric {label}"

    def by_episode(self, batch: Batch) -> Terms:
        return batch.weighted(checked(batch, self.metric.numerator))


class UsualMetric(MetricMean):
    """One that nobody asked for, so an episode that lacks it spoils only the metric, and not the run."""

    def by_episode(self, batch: Batch) -> Terms:
        return batch.weighted(batch.aggregate(self.metric.numerator))

    def read(
        self, slot: Slot, records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        reading = super().read(slot, records, weights, exact, confidence)
        is_lacking = np.isnan(reading.value) & ~np.isnan(weights.value)
        reading.veto(is_lacking, f"Some episodes gave no {self.metric.numerator.output}.")
        return reading


class MetricRatio(MetricMean):
    is_plain_mean = False

    def by_episode(self, batch: Batch) -> Terms:
        numerator, denominator = self.metric
        assert denominator is not None
        below = checked(batch, denominator)
        if below.min() < 0:
            raise McdistError(
                f"{self.label} divides by {denominator}, which is {below.min():g} in an episode. It cannot be below 0."
            )
        return batch.weighted(checked(batch, numerator), below)

    def read(
        self, slot: Slot, records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        reading = super().read(slot, records, weights, exact, confidence)
        reading.allow_small_samples()
        own, denominator = reading.gate.own, self.metric.denominator
        reading.veto(np.isnan(own.value) & ~np.isnan(weights.value), f"{denominator} is 0 in every episode.")
        # A large denominator draws the ratio to itself, so its own deviation can hide it.
        is_uneven = own.weight_evidence < np.minimum(enough_evidence(own.count), ENOUGH)
        why = f"A few episodes make most of {denominator}. Use more episodes."
        reading.veto(is_uneven & ~np.isnan(reading.stderr), why)
        return reading


def asked_for(label: str, metric: Metric) -> MetricMean:
    return MetricMean(label, metric) if metric.denominator is None else MetricRatio(label, metric)


def named_metrics(settings: EstimateSettings, bounded: Iterable[str] = ()) -> dict[str, Metric]:
    """Those that the settings ask for, or give the mean of, and those that are `bounded` by constraints."""
    given = settings.metrics or {}
    texts = dict(given) if isinstance(given, Mapping) else {text: text for text in given}
    texts |= {name: name for name in (*settings.known_means, *bounded) if name not in texts}
    if len(texts) > MOST_METRICS:
        raise McdistError(f"There are {len(texts):,} metrics, and {MOST_METRICS} is the most.")
    return {name: Metric.parse(text) for name, text in texts.items()}
