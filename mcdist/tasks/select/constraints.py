"""`subject_to`, as figures whose mean must not be below 0."""

from collections.abc import Mapping, Sequence

from mcdist.estimators.metrics import MetricMean
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.samples import Terms
from mcdist.settings.checks import Bound


class Surplus(MetricMean):
    """By how much an episode clears a bound. ΣX / ΣD is at least b just where the mean of X - b D is at least 0."""

    def __init__(self, bounded: MetricMean, bound: Bound) -> None:
        super().__init__(f"{bounded.label}{bound}", bounded.metric)
        self.bounded, self.bound = bounded, bound

    def by_episode(self, batch: Batch) -> Terms:
        x, d = self.bounded.by_episode(batch).plain()
        above = x - self.bound.value * d
        return Terms(above if self.bound.is_lower else -above)


def surpluses(subject_to: Mapping[str, Sequence[str]], metrics: Sequence[MetricMean]) -> list[Surplus]:
    by_label = {metric.label: metric for metric in metrics}
    return [Surplus(by_label[label], Bound.parse(text)) for label, texts in subject_to.items() for text in texts]
