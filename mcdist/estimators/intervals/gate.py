"""Decides whether a normal interval can be trusted, and says why where it cannot."""

import functools
import statistics
from dataclasses import dataclass

import numpy as np

from mcdist.estimators.intervals.figures import ROUNDING, Figures
from mcdist.exact.variance import Variances

ENOUGH = 50  # episodes' worth of evidence about a variance
MEAN_WEIGHT_ERRORS = 4

_CLOSER = "Use more episodes, or a behavior closer to the target."
# By test, in the order that they apply: the figure, the threshold and what would help.
REASONS = {
    "no_weight": "No episode has any weight under the target (0 of {count:,.0f}). "
    "Use a behavior closer to the target, or far more episodes.",
    "overflow": "The value is beyond 1e308, the range of a float. Use a weighted estimator.",
    "infinite": "The table shows that the variance is infinite, where it must be finite: more episodes will not help. "
    "Use a behavior closer to the target, or the guaranteed interval.",
    "few": "There are {count:,.0f} episodes, and {needed:.0f} are needed. Use more.",
    "weights": "A few weights dominate: the error bar would rest on about {evidence:.0f} of the episodes, "
    "and {needed:.0f} are needed. Try {times:.0f} times as many episodes, or a behavior closer to the target.",
    "mean_weight": f"The mean weight is {{mean_weight:.4g}}, more than {MEAN_WEIGHT_ERRORS} standard errors from 1. "
    "Check the behavior probabilities, and that they cover the target.",
    "no_spread": "The sample variance is 0, and nothing proves that the true one is. Use more episodes.",
    "tails": "A few episodes make the variance: the error bar would rest on about {evidence:.0f}, "
    "and {needed:.0f} are needed. Try {times:.0f} times as many episodes.",
    "undersampled": "The sample variance is {variance:.3g}, under half of the exact {exact:.3g}: "
    "rare episodes are missing. " + _CLOSER,
    "undersampled_weights": "The mean squared weight is {square:.3g}, under half of the exact {exact_square:.3g}. "
    + _CLOSER,
}


def normal_quantile(confidence: float) -> float:
    """How many standard errors an interval reaches to either side."""
    return statistics.NormalDist().inv_cdf((1 + confidence) / 2)


def few_weights_dominate(weights: Figures, fewest: float | np.ndarray = ENOUGH) -> np.ndarray:
    return ~(weights.weight_evidence >= fewest - 1e-9)


def mean_weight_is_off(weights: Figures) -> np.ndarray:
    """With true probabilities and full coverage, the mean weight is 1."""
    with np.errstate(all="ignore"):
        variance = np.maximum(weights.weight_square - weights.mean_weight**2, 0)
        error = np.sqrt(variance / (weights.count - 1))
        return ~(np.abs(weights.mean_weight - 1) <= MEAN_WEIGHT_ERRORS * error + 1e-9)


def may_lack_heavy_weights(weights: Figures) -> np.ndarray:
    """Rare large weights that were not drawn leave the mean weight below 1, though all probabilities are true."""
    return few_weights_dominate(weights) & (weights.mean_weight < 1)


@dataclass
class Gate:
    """`truth` has the exact variances, where a table gives them. `weights` is the weighted tally."""

    own: Figures
    weights: Figures
    estimator: str | None  # its name in `truth`, or None to be judged through the weighted estimator
    truth: Variances | None
    # These three are a number, or one for each record.
    fewest: float | np.ndarray = ENOUGH  # episodes, and their worth as weights
    evidence: float | np.ndarray = ENOUGH  # about the variance
    by_own_terms: bool | np.ndarray = False  # whether the estimate's own D are judged, in place of the weights

    @property
    def _weight_evidence(self) -> np.ndarray:
        return np.where(self.by_own_terms, self.own.weight_evidence, self.weights.weight_evidence)

    def _exact(self, name: str) -> np.ndarray:
        return np.broadcast_to(getattr(self.truth, name, np.nan), self.own.value.shape)

    @functools.cached_property
    @np.errstate(all="ignore")
    def failures(self) -> dict[str, np.ndarray]:
        """For each test that any record fails, which do."""
        own, weights = self.own, self.weights
        exact = self._exact(self.estimator or "weighted")
        judged = own if self.estimator else weights
        exact_square = 0.0 if self.estimator else self._exact("weight_square")
        flat = own.stderr == 0
        failed = {
            "no_weight": np.isnan(own.value) | np.isnan(weights.value),
            "overflow": np.isinf(own.value),
            "infinite": np.isinf(exact) | np.isinf(exact_square),
            "few": own.count < self.fewest,
            "weights": few_weights_dominate(weights._replace(weight_evidence=self._weight_evidence), self.fewest),
            "mean_weight": mean_weight_is_off(weights) & ~(self.by_own_terms & may_lack_heavy_weights(weights)),
            "no_spread": flat if self.truth is None else flat & (exact > (ROUNDING * own.value) ** 2),
            "tails": ~flat & ~(own.spread_evidence >= self.evidence),
            "undersampled": ~flat & (judged.stderr**2 * judged.count < exact / 2),
            "undersampled_weights": weights.weight_square < exact_square / 2,
        }
        return {test: failed[test] for test in REASONS if np.count_nonzero(failed[test])}

    @np.errstate(all="ignore")
    def explain(self, test: str, rows: list[int] | np.ndarray) -> list[str]:
        own, weights = (Figures(*(column[rows] for column in both)) for both in (self.own, self.weights))
        judged = own if self.estimator else weights
        needed = np.broadcast_to(self.evidence if test == "tails" else self.fewest, self.own.value.shape)[rows]
        evidence = np.nan_to_num(own.spread_evidence if test == "tails" else self._weight_evidence[rows])
        columns = {
            "count": own.count,
            "evidence": np.floor(evidence),
            "needed": np.ceil(needed),
            # Evidence grows more slowly than the episodes do, for as long as heavier ones keep coming.
            "times": 10 ** np.ceil(np.log10(2 * needed / np.maximum(evidence, 1))),
            "mean_weight": weights.mean_weight,
            "variance": judged.stderr**2 * judged.count,
            "exact": self._exact(self.estimator or "weighted")[rows],
            "square": weights.weight_square,
            "exact_square": self._exact("weight_square")[rows],
        }
        by_row = (dict(zip(columns, row, strict=True)) for row in np.column_stack([*columns.values()]).tolist())
        return [REASONS[test].format_map(row) for row in by_row]
