"""Compares a state's actions as if all had been taken at the same step of their episodes.

Under a step limit, a return depends on how many steps were left, often far more than on the action. That is noise
at best, and a bias where some actions tend to come sooner, as exploring starts do. Analysis of covariance removes it:

    Q(s, a) = mean G(s, a) - slope(s) (mean t(s, a) - mean t(s))

where t is the step's number, and the slope of G on t is fitted within each pair and pooled over the state.
"""

import math
from typing import Any

import numpy as np

from mcdist.estimators.returns import Steps
from mcdist.kernels.jit import inline, kernel

W, WT, WTT, WG, WTG = range(5)  # a pair's sums, with w for a sample's weight
SUMS = 5


def no_timing(pairs: int) -> np.ndarray:
    return np.zeros((pairs, SUMS))


@kernel
def note_timing(
    timing: np.ndarray, steps: Steps, pair: np.ndarray, x: np.ndarray, d: Any, exponent: Any, clock: np.ndarray
) -> None:
    """Add a block's samples: wG = x 2^exponent, and w = d likewise, or 1. `clock` is a buffer by episode."""
    for e in range(len(clock)):
        clock[e] = 0
    for i in range(len(steps.episode)):
        e = steps.episode[i]
        t = float(clock[e])
        clock[e] += 1
        w, wg = 1.0, x[i]
        if d is not None:
            w = d[i]
            if exponent[i] != 0:
                w, wg = math.ldexp(w, exponent[i]), math.ldexp(wg, exponent[i])
        sums = timing[pair[steps.outcome[i]]]
        sums[W] += w
        sums[WT] += w * t
        sums[WTT] += w * t * t
        sums[WG] += wg
        sums[WTG] += wg * t


@inline
def trend(timing: np.ndarray) -> tuple[float, float]:
    """From the sums of one state's pairs: the slope of returns on time, and the mean time."""
    weight = time = covariance = spread = 0.0
    for action in range(len(timing)):
        sums = timing[action]
        if sums[W] > 0:
            mean_time = sums[WT] / sums[W]
            covariance += sums[WTG] - mean_time * sums[WG]
            spread += sums[WTT] - mean_time * sums[WT]
            weight += sums[W]
            time += sums[WT]
    # Where the times hardly vary, as when the state tells the time, the slope shrinks to 0.
    return covariance / (spread + weight), time / weight
