"""Control variates: the return, less β times the deviations of metrics whose true means are known.

Those deviations have the mean 0, so any β leaves the value as it is, and that of a regression leaves the least
variance. It is cross-fitted on the first episodes: even ones use the β of the odd ones, and the reverse.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mcdist.core.metrics import Metric
from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Fitting, Slot
from mcdist.estimators.intervals.figures import Figures
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.metrics import checked, named_metrics
from mcdist.estimators.tallies.base import Tally
from mcdist.estimators.tallies.products import Products
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.estimators.terms.samples import Terms
from mcdist.exact.variance import Variances
from mcdist.settings.groups import EstimateSettings

FIT_EPISODES = 4096  # with k known means, the error of β then adds about k / 2048 to the variance
CONTRADICTION_ERRORS = 4
ASSUMES = "The known means are the true ones."


class KnownMean(NamedTuple):
    name: str
    metric: Metric
    mean: float

    def deviations(self, batch: Batch) -> np.ndarray:
        numerator, denominator = self.metric
        expected = self.mean if denominator is None else self.mean * checked(batch, denominator)
        return np.asarray(checked(batch, numerator) - expected)

    def contradiction(self, sampled: Figures) -> str | None:
        """What shows that the mean is not the true one, if the metric's own estimate does."""
        value, error = sampled.value[0], sampled.stderr[0]
        if not abs(value - self.mean) > CONTRADICTION_ERRORS * error + 1e-9 * abs(self.mean):
            return None
        return (
            f"known_means gives {self.name} the mean {self.mean:g}, but the episodes give {value:.6g}, "
            f"with a standard error of {error:.2g}. Check that number."
        )


class ControlVariates(Estimator):
    name = "control_variates"
    reads_steps = reads_states = False
    is_plain_mean = True
    folds = 2

    def __init__(self, known: Sequence[KnownMean] = (), slopes: Sequence[np.ndarray] = ()) -> None:
        self.known = known
        self.slopes = slopes  # by target: β by [known mean, parity of the episodes that use it]

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> Estimator:
        if not settings.known_means:
            raise McdistError(f"{self.name} needs known_means, such as known_means.demand=120.")
        if settings.by_visit or settings.by:
            raise McdistError("known_means are of whole episodes, all together. Leave out values, visits and by.")
        metrics = named_metrics(settings)
        return ControlVariates([KnownMean(name, metrics[name], mean) for name, mean in settings.known_means.items()])

    def fitted(self, fitting: Fitting) -> Estimator:
        slots = [_RegressionSlot(target, "start", self, known=self.known) for target in range(fitting.targets)]
        sums = fitting.first_pass(slots, FIT_EPISODES)
        return ControlVariates(self.known, [np.column_stack([_slopes(odd), _slopes(even)]) for even, odd in sums])

    def by_episode(self, batch: Batch) -> Terms:
        adjusted = batch.gain
        parities = batch.parities()
        for known, slope in zip(self.known, self.slopes[batch.target], strict=True):
            adjusted -= slope[parities] * known.deviations(batch)
        return batch.weighted(adjusted)

    def read(
        self, slot: Slot, records: np.ndarray, weights: Figures, exact: Variances | None, confidence: float
    ) -> Reading:
        reading = super().read(slot, records, weights, exact, confidence)
        reading.assumes = ASSUMES
        return reading


@dataclass(frozen=True)
class _RegressionSlot(Slot):
    known: Sequence[KnownMean] = field(compare=False, kw_only=True)

    def tally(self, facts: EpisodeFacts) -> Tally:
        return Products(self._variables, len(self.known) + 2)

    def _variables(self, batch: Batch) -> np.ndarray:
        """1, the deviations and the return, each times the weight."""
        deviations = [known.deviations(batch) for known in self.known]
        return np.asarray(batch.weight * np.array([np.ones(len(batch.block.cut)), *deviations, batch.gain]))


def _slopes(sums: np.ndarray) -> np.ndarray:
    """Of the least squares of the return on the deviations. They are 0 where too little is known."""
    width = round(len(sums) ** 0.5)
    products = sums.reshape(width, width)
    if not (np.isfinite(products).all() and products[0, 0] > 0):
        return np.zeros(width - 2)
    centred = products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:]) / products[0, 0]
    spread = np.sqrt(np.diag(products)[1:-1])
    scale = np.divide(1, spread, out=np.zeros(width - 2), where=spread > 0)
    # What is left of a deviation that never varies is rounding, and must not be divided by.
    inverse = np.linalg.pinv(centred[:-1, :-1] * np.outer(scale, scale) + 1e-10 * np.eye(width - 2), hermitian=True)
    return np.asarray(scale * (inverse @ (scale * centred[:-1, -1])))
