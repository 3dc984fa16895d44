"""How far from chance a statistic must lie before a log is doubted."""

import statistics

import numpy as np

FALSE_ALARM = 0.001  # the chance that one family of tests doubts a sound log


def threshold(tests: int) -> float:
    """The standard errors that one of so many one-sided tests must exceed."""
    return -statistics.NormalDist().inv_cdf(FALSE_ALARM / tests)


def chi_square_score(statistic: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """A chi-square statistic in standard errors of a normal one (Wilson and Hilferty, 1931)."""
    variance = 2 / (9 * freedom)
    return np.asarray((np.cbrt(statistic / freedom) - 1 + variance) / np.sqrt(variance))
