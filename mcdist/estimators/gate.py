"""Reads values and errors off records, and decides whether a normal interval can be trusted."""

import enum
import math
import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mcdist.estimators.moments import COUNT, D_EXPONENT, LARGEST, X_EXPONENT, D, centred, power
from mcdist.kernels.jit import kernel

ENOUGH = 50  # episodes' worth of evidence about a variance
MEAN_WEIGHT_ERRORS = 4
VARIANCE_SHARE = 0.5
ROUNDING = 1e-14  # a spread below this share of the value is no spread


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
    skew: np.ndarray  # sum z^3 / (sum z^2)^1.5, where D is 1


@kernel
def _figures(records: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(records)):
        record, n = records[i], records[i, COUNT]
        out[2, i] = n
        if record[D] == 0:
            out[0, i] = out[1, i] = out[8, i] = np.nan
            continue
        value, (d, _, d2, _, z2, d4, _, _, z3, z4) = centred(record)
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


def figures(records: np.ndarray) -> Figures:
    out = np.zeros((len(Figures._fields), len(records)))
    _figures(records, out)
    return Figures(*out)


def few_weights_dominate(weights: Figures, fewest: int = ENOUGH) -> np.ndarray:
    return ~(weights.weight_evidence >= fewest - 1e-9)


def mean_weight_is_off(weights: Figures) -> np.ndarray:
    """With true probabilities and full coverage, the mean weight is 1."""
    with np.errstate(all="ignore"):
        variance = np.maximum(weights.weight_square - weights.mean_weight**2, 0)
        error = np.sqrt(variance / (weights.count - 1))
        return ~(np.abs(weights.mean_weight - 1) <= MEAN_WEIGHT_ERRORS * error + 1e-9)


class Why(enum.IntEnum):
    GIVEN = 0
    NO_WEIGHT = enum.auto()
    OVERFLOW = enum.auto()
    INFINITE = enum.auto()
    FEW = enum.auto()
    WEIGHTS = enum.auto()
    MEAN_WEIGHT = enum.auto()
    NO_SPREAD = enum.auto()
    TAILS = enum.auto()
    UNDERSAMPLED = enum.auto()
    UNDERSAMPLED_WEIGHTS = enum.auto()


@dataclass
class Gate:
    """`truth` has the exact variances, where a table gives them. `weights` is the weighted tally."""

    own: Figures
    weights: Figures
    estimator: str | None  # its name in `truth`, or None to be judged through the weighted estimator
    truth: Any
    fewest: int = ENOUGH  # episodes, and their worth as weights
    evidence: Any = ENOUGH  # about the variance; a number, or one for each record

    def _variances(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample's, and the exact one."""
        judged = self.own if self.estimator else self.weights
        exact = getattr(self.truth, self.estimator or "weighted")
        return judged.stderr**2 * judged.count, np.broadcast_to(exact, judged.value.shape)

    def verdicts(self) -> np.ndarray:
        own, weights = self.own, self.weights
        with np.errstate(all="ignore"):
            flat = own.stderr == 0
            failures = {
                Why.NO_WEIGHT: np.isnan(own.value),
                Why.OVERFLOW: np.isinf(own.value),
                Why.FEW: own.count < self.fewest,
                Why.WEIGHTS: few_weights_dominate(weights, self.fewest),
                Why.MEAN_WEIGHT: mean_weight_is_off(weights),
                Why.NO_SPREAD: flat,
                Why.TAILS: ~flat & ~(own.spread_evidence >= self.evidence),
            }
            if self.truth is not None:
                sample, exact = self._variances()
                failures[Why.INFINITE] = np.isinf(exact)
                failures[Why.NO_SPREAD] = flat & (exact > (ROUNDING * own.value) ** 2)
                failures[Why.UNDERSAMPLED] = ~flat & (sample < VARIANCE_SHARE * exact)
                if self.estimator is None:
                    failures[Why.INFINITE] |= np.isinf(self.truth.weight_square)
                    failures[Why.UNDERSAMPLED_WEIGHTS] = (
                        weights.weight_square < VARIANCE_SHARE * self.truth.weight_square
                    )
        verdict = np.zeros(len(own.value), np.int8)
        for why in sorted(failures, reverse=True):
            verdict[failures[why]] = why
        return verdict

    def explain(self, why: Why, i: int) -> str:
        """The figure, the threshold and what would help."""
        own, weights = self.own, self.weights
        closer = "Use more episodes, or a behavior closer to the target."
        match why:
            case Why.NO_WEIGHT:
                return f"No episode has any weight under the target (0 of {own.count[i]:,.0f}). {closer}"
            case Why.OVERFLOW:
                return "The value is beyond 1e308, the range of a float. Use a weighted estimator."
            case Why.INFINITE:
                return (
                    "The table shows that the variance is infinite, where it must be finite: more episodes "
                    "will not help. Use a behavior closer to the target, or the guaranteed interval."
                )
            case Why.FEW:
                return f"There are {own.count[i]:,.0f} episodes, and {self.fewest} are needed. Use more."
            case Why.WEIGHTS:
                evidence = np.nan_to_num(weights.weight_evidence[i])
                return (
                    f"A few weights dominate: the error bar would rest on about {math.floor(evidence)} episodes, "
                    f"and {ENOUGH} are needed. {closer}"
                )
            case Why.MEAN_WEIGHT:
                return (
                    f"The mean weight is {weights.mean_weight[i]:.4g}, more than {MEAN_WEIGHT_ERRORS} standard errors "
                    "from 1. Check the behavior probabilities, and that they cover the target."
                )
            case Why.NO_SPREAD:
                return "The sample variance is 0, and nothing proves that the true one is. Use more episodes."
            case Why.TAILS:
                evidence, needed = (
                    np.nan_to_num(own.spread_evidence[i]),
                    np.broadcast_to(self.evidence, own.value.shape)[i],
                )
                return (
                    f"A few episodes make the variance: the error bar would rest on about {math.floor(evidence)}, "
                    f"and {math.ceil(needed)} are needed. Use more episodes."
                )
            case Why.UNDERSAMPLED:
                sample, exact = (x[i] for x in self._variances())
                return (
                    f"The sample variance is {sample:.3g}, under half of the exact {exact:.3g}: "
                    f"rare episodes are missing. {closer}"
                )
            case _:
                exact = np.broadcast_to(self.truth.weight_square, own.value.shape)[i]
                return (
                    f"The mean squared weight is {weights.weight_square[i]:.3g}, "
                    f"under half of the exact {exact:.3g}. {closer}"
                )
