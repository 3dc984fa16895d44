"""An interval for the plain mean of few returns, where the normal one would miss too often.

It is Student's t, with degrees of freedom from the kurtosis, and Hall's (1992) correction for skew.
"""

import numpy as np

from mcdist.estimators.gate import Figures

FEWEST = 30  # episodes


def enough_evidence(count: np.ndarray) -> np.ndarray:
    """What (Σz²)²/Σz⁴ must reach. It rises with n, as a heavy tail also passes a fixed bar once n is large."""
    return 10 * np.maximum(count / 100, 1) ** 0.35


def reach(own: Figures, rows: np.ndarray, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """How many standard errors the interval reaches below and above the estimate."""
    from scipy.special import stdtrit

    count, skew = own.count[rows], own.skew[rows] / 3
    kurtosis = count / own.spread_evidence[rows]
    freedom = np.minimum(2 * count / (kurtosis - (count - 3) / (count - 1)), count - 1)
    quantile = stdtrit(freedom, (1 + confidence) / 2)

    def corrected(t: np.ndarray) -> np.ndarray:
        """The inverse of t + a t² + a² t³ / 3 + a / 2, in a form that holds at a = 0 too."""
        root = np.cbrt(1 + 3 * skew * (t - skew / 2))
        return np.asarray(3 * (t - skew / 2) / (root * root + root + 1))

    return corrected(quantile), -corrected(-quantile)
