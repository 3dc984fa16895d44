"""Decides whether a normal interval can be trusted, and says why where it cannot."""

import functools
import math
import statistics
from collections.abc import Sequence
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
    def _judged_weights(self) -> Figures:
        """The weights, with the evidence of the estimate's own D where those are judged."""
        if self.by_own_terms is False:
            return self.weights
        evidence = np.where(self.by_own_terms, self.own.weight_evidence, self.weights.weight_evidence)
        return self.weights._replace(weight_evidence=evidence)

    @property
    def _sample_variance(self) -> np.ndarray:
        """Of the estimator whose exact variance it is held to."""
        judged = self.own if self.estimator else self.weights
        return np.asarray(judged.stderr**2 * judged.count)

    @functools.cached_property
    @np.errstate(all="ignore")
    def failures(self) -> dict[str, np.ndarray]:
        """For each test that any record fails, which do."""
        own, weights = self.own, self.weights
        is_flat = own.stderr == 0
        is_off = mean_weight_is_off(weights)
        if self.by_own_terms is not False:
            is_off &= ~(self.by_own_terms & may_lack_heavy_weights(weights))
        failed = {
            "no_weight": np.isnan(own.value) | np.isnan(weights.value),
            "overflow": np.isinf(own.value),
            "few": own.count < self.fewest,
            "weights": few_weights_dominate(self._judged_weights, self.fewest),
            "mean_weight": is_off,
            "no_spread": is_flat,
            "tails": ~(is_flat | (own.spread_evidence >= self.evidence)),
        }
        if self.truth is not None:
            failed |= self._failures_against(self.truth, is_flat)
        return {test: failed[test] for test in REASONS if test in failed and np.count_nonzero(failed[test])}

    def _failures_against(self, truth: Variances, is_flat: np.ndarray) -> dict[str, np.ndarray]:
        """The tests that a table's exact variances add, or change."""
        exact = getattr(truth, self.estimator or "weighted")
        exact_square = 0.0 if self.estimator else truth.weight_square
        return {
            "infinite": np.full(is_flat.shape, np.isinf(exact) | np.isinf(exact_square)),
            "no_spread": is_flat & (exact > (ROUNDING * self.own.value) ** 2),
            "undersampled": ~is_flat & (self._sample_variance < exact / 2),
            "undersampled_weights": self.weights.weight_square < exact_square / 2,
        }

    def explain(self, test: str, rows: Sequence[int] | np.ndarray) -> list[str]:
        """Why each of these records fails the test."""
        quoted = {name: _at(column, rows) for name, column in self._quoted(test).items()}
        return [REASONS[test].format_map(_rounded(quoted, place)) for place in range(len(rows))]

    @np.errstate(all="ignore")
    def _quoted(self, test: str) -> dict[str, float | np.ndarray]:
        """The figures that a test's reason gives. Each is a number, or has one for each record."""
        if test == "tails":
            return {"evidence": self.own.spread_evidence, "needed": self.evidence}
        if test == "weights":
            return {"evidence": self._judged_weights.weight_evidence, "needed": self.fewest}
        if test == "undersampled":
            return {"variance": self._sample_variance, "exact": getattr(self.truth, self.estimator or "weighted")}
        if test == "undersampled_weights":
            assert self.truth is not None
            return {"square": self.weights.weight_square, "exact_square": self.truth.weight_square}
        return {"count": self.own.count, "needed": self.fewest, "mean_weight": self.weights.mean_weight}


def _at(column: float | np.ndarray, rows: Sequence[int] | np.ndarray) -> list[float]:
    array = np.asarray(column)
    return list(array[rows].tolist()) if array.ndim else [float(array)] * len(rows)


def _rounded(quoted: dict[str, list[float]], place: int) -> dict[str, float]:
    """One record's figures, rounded so that what it has never reads as enough."""
    row = {name: column[place] for name, column in quoted.items()}
    if "evidence" in row:
        evidence = row["evidence"] if row["evidence"] > 0 else 0  # also for NaN
        row["evidence"] = math.floor(evidence)
        # Evidence grows more slowly than the episodes do, for as long as heavier ones keep coming.
        row["times"] = 10 ** math.ceil(math.log10(2 * row["needed"] / max(evidence, 1)))
    if "needed" in row:
        row["needed"] = math.ceil(row["needed"])
    return row
