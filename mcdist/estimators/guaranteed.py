"""An interval for the start value that holds at any stopping time, even with infinite variance.

With u = (G - low) / (high - low), y = W u is never negative. As log(1 + l x) >= l x - psi x^2 for
x >= -1, with psi = -log(1 - l) - l, Ville's inequality bounds y's mean from below for each bet l.
A union bound joins 20 bets and the mirror image, y = W (1 - u).
"""

import math

import numpy as np

from mcdist.estimators.moments import COUNT, D_EXPONENT, D, centred, power
from mcdist.kernels.jit import inline, kernel

BETS = 0.9 * 2.0 ** -np.arange(20)
PSI = -np.log1p(-BETS) - BETS


@inline
def _lower(n: float, total: float, squares: float, level: float) -> float:
    mean, margin = total / n, np.inf
    spread = max(squares - total * mean, 0.0)
    if not math.isfinite(squares):
        return 0.0
    for j in range(len(BETS)):
        if level >= margin * n * BETS[j]:  # no smaller bet can do better
            break
        c = (level + PSI[j] * spread) / n
        root = BETS[j] * BETS[j] - 4 * PSI[j] * c
        if root >= 0:
            margin = min(margin, 2 * c / (BETS[j] + math.sqrt(root)))
    return min(max(mean - margin, 0.0), 1.0)


@kernel
def _bounds(records: np.ndarray, low: float, high: float, level: float, out: np.ndarray) -> None:
    for i in range(len(records)):
        record, span = records[i], high - low
        out[i, 0], out[i, 1] = low, high
        if record[D] > 0 and span > 0:
            value, (d, _, d2, zd, z2, _, _, _, _, _) = centred(record)
            scale = power(record[D_EXPONENT]) / span
            for side in range(2):
                gap, sign = value - out[i, side], 1 - 2 * side
                squares = (z2 + gap * (2 * zd + gap * d2)) * scale * scale
                out[i, side] += sign * span * _lower(record[COUNT], sign * gap * d * scale, squares, level)
            if out[i, 0] > out[i, 1]:  # the two sides disagree, so one has failed
                out[i, 0], out[i, 1] = low, high


def interval(weighted: np.ndarray, bounds: tuple[float, float], miss: float) -> np.ndarray:
    """[low, high] for each record of the first-visit weighted tally."""
    out = np.empty((len(weighted), 2))
    _bounds(weighted, float(bounds[0]), float(bounds[1]), math.log(2 * len(BETS) / miss), out)
    return out
