"""Bounds for a verdict on a mean without weights, where its episodes are too few or too alike for an interval.

If two policies' returns have one distribution, each paired difference d is as likely to have either sign. The chance
that Σd / √(n Σd²) reaches r is then at most exp(-n KL((1 + r) / 2, 1 / 2)), at every n: Chernoff's bound on the signs.
That gives a threshold for Student's t. No such test can see an outcome that was never drawn.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

BOTH_SIDES = np.array([[1], [-1]])  # an interval's lower end lies where t is positive


@dataclass(frozen=True)
class PlainSample:
    """The moments of some episodes' returns, or of their paired differences."""

    count: float
    mean: float
    stderr: float
    skew: float  # sum z^3 / (sum z^2)^1.5
    spread_evidence: float  # (sum z^2)^2 / sum z^4

    def bounds(self, confidence: float) -> list[float] | None:
        """None if even returns that all agree would be too few."""
        threshold = sign_threshold(self.count, confidence)
        if threshold is None:
            return None
        below, above = np.maximum(skewed_reach(threshold, np.array([self.skew])), threshold)[:, 0].tolist()
        return [self.mean - below * self.stderr, self.mean + above * self.stderr]

    def grown_to(self, count: float) -> "PlainSample":
        """A larger sample of the same shape."""
        growth = count / self.count
        shrunk = {"stderr": self.stderr / math.sqrt(growth), "skew": self.skew / math.sqrt(growth)}
        return replace(self, count=count, spread_evidence=self.spread_evidence * growth, **shrunk)


@functools.lru_cache(maxsize=1024)
def sign_threshold(count: float, confidence: float) -> float | None:
    """What |t| exceeds with a chance of at most 1 - `confidence`, for every distribution that is symmetric about 0."""
    from scipy.optimize import brentq

    def excess(r: float) -> float:
        return count * (r * math.atanh(r) + math.log1p(-r * r) / 2) - math.log(2 / (1 - confidence))

    nearly_all = 1 - 1e-8
    if excess(nearly_all) < 0:
        return None
    r = float(brentq(excess, 0, nearly_all, xtol=1e-15))
    return r * math.sqrt((count - 1) / (1 - r * r))


def skewed_reach(threshold: float | np.ndarray, skew: np.ndarray) -> np.ndarray:
    """How many standard errors an interval reaches below and above, under Hall's (1992) correction for skew."""
    a = skew / 3
    shifted = BOTH_SIDES * threshold - a / 2
    # The inverse of t + a t² + a² t³ / 3 + a / 2, in a form that holds at a = 0 too.
    root = np.cbrt(1 + 3 * a * shifted)
    return np.asarray(BOTH_SIDES * 3 * shifted / (root * root + root + 1))
