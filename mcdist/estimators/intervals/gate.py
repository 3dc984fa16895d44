"""Reads values and errors off records, and decides whether a normal interval can be trusted."""

import functools
import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcdist.estimators.tallies.moments import COUNT, D_EXPONENT, LARGEST, X_EXPONENT, D, centred
from mcdist.estimators.terms.samples import power
from mcdist.exact.variance import Variances
from mcdist.kernels.jit import kernel

ENOUGH = 50  # episodes' worth of evidence about a variance
MEAN_WEIGHT_ERRORS = 4
ROUNDING = 1e-14  # a spread below this share of the value is no spread
ALIKE = 1e-13  # two values that differ by less than this share differ only by their rounding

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


class Figures(NamedTuple):
    """One entry per record."""

    value: np.ndarray
    stderr: np.ndarray
    count: np.ndarray  # type: ignore[assignment]
    spread_evidence: np.ndarray  # (sum z^2)^2 / sum z^4
    weight_evidence: np.ndarray  # the same for D
    effective: np.ndarray
    mean_weight: np.ndarray
    weight_square: np.ndarray
    largest_share: np.ndarray
    skew: np.ndarray  # sum z^3 D / (sum z^2)^1.5
    paying_weight: np.ndarray  # the root of sum X^2 D^2 / sum X^2: the usual D of the samples that make X


@kernel
def _figures(records: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(records)):
        record, n = records[i], records[i, COUNT]
        out[2, i] = n
        if record[D] == 0:
            out[0, i] = out[1, i] = out[8, i] = np.nan
            continue
        value, (d, _, d2, zd, z2, d4, zd3, z2d2, z3, z4) = centred(record)
        x2 = z2 + value * (2 * zd + value * d2)
        x2d2 = z2d2 + value * (2 * zd3 + value * d4 * (1 - ALIKE))  # less what may be left where the terms cancel
        if z2 <= (ROUNDING * value) ** 2 * d2:
            z2 = 0.0
        stderr, weight = math.sqrt(n / (n - 1) * z2) / d, power(record[D_EXPONENT])
        shift = int(record[X_EXPONENT] - record[D_EXPONENT])
        if shift != 0:
            value, stderr = math.ldexp(value, shift), math.ldexp(stderr, shift)
        out[0, i], out[1, i] = value, stderr
        out[3, i], out[4, i], out[5, i] = z2 * z2 / z4 if z4 > 0 else 0.0, d2 * d2 / d4, d * d / d2
        out[6, i], out[7, i], out[8, i] = d / n * weight, d2 / n * weight * weight, record[LARGEST] / d
        out[9, i] = z3 / (z2 * math.sqrt(z2)) if z2 > 0 else 0.0
        out[10, i] = math.sqrt(max(x2d2, 0.0) / x2) * weight if x2 > 0 else np.nan


def figures(records: np.ndarray) -> Figures:
    out = np.zeros((len(Figures._fields), len(records)))
    _figures(records, out)
    return Figures(*out)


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
