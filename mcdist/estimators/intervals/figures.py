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
    effective: np.ndarray  # (sum D)^2 / sum D^2
    mean_weight: np.ndarray
    weight_square: np.ndarray  # the mean of D^2
    largest_share: np.ndarray  # of one D in the sum of all
    skew: np.ndarray  # sum z^3 D / (sum z^2)^1.5
    paying_weight: np.ndarray  # the root of sum X^2 D^2 / sum X^2: the usual D of the samples that make X


@kernel
def _fill(records: np.ndarray, columns: np.ndarray) -> None:
    out = Figures(
        columns[0], columns[1], columns[2], columns[3], columns[4], columns[5],
        columns[6], columns[7], columns[8], columns[9], columns[10],
    )  # fmt: skip
    for i in range(len(records)):
        record = records[i]
        n = out.count[i] = record[COUNT]
        if record[D] == 0:
            out.value[i] = out.stderr[i] = out.largest_share[i] = np.nan
            continue
        value, (d, _, d2, zd, z2, d4, zd3, z2d2, z3, z4) = centred(record)
        x2 = z2 + value * (2 * zd + value * d2)
        x2d2 = z2d2 + value * (2 * zd3 + value * d4 * (1 - ALIKE))  # less what may be left where the terms cancel
        if z2 <= (ROUNDING * value) ** 2 * d2:
            z2 = 0.0
        stderr = math.sqrt(n / (n - 1) * z2) / d
        shift = int(record[X_EXPONENT] - record[D_EXPONENT])
        if shift != 0:
            value, stderr = math.ldexp(value, shift), math.ldexp(stderr, shift)
        scale = power(record[D_EXPONENT])
        out.value[i] = value
        out.stderr[i] = stderr
        out.spread_evidence[i] = z2 * z2 / z4 if z4 > 0 else 0.0
        out.weight_evidence[i] = d2 * d2 / d4
        out.effective[i] = d * d / d2
        out.mean_weight[i] = d / n * scale
        out.weight_square[i] = d2 / n * scale * scale
        out.largest_share[i] = record[LARGEST] / d
        out.skew[i] = z3 / (z2 * math.sqrt(z2)) if z2 > 0 else 0.0
        out.paying_weight[i] = math.sqrt(max(x2d2, 0.0) / x2) * scale if x2 > 0 else np.nan


def figures(records: np.ndarray) -> Figures:
    columns = np.zeros((len(Figures._fields), len(records)))
    _fill(records, columns)
    return Figures(*columns)
