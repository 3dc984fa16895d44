"""Reads values, errors and the figures that judge them off records of moments."""

import math
from typing import NamedTuple

import numpy as np

from mcdist.estimators.tallies.moments import COUNT, D_EXPONENT, LARGEST, X_EXPONENT, D, centred
from mcdist.estimators.terms.samples import power
from mcdist.kernels.jit import kernel

ROUNDING = 1e-14  # a spread below this share of the value is no spread
ALIKE = 1e-13  # two values that differ by less than this share differ only by their rounding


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
