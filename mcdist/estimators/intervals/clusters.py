"""Errors where the episodes of a cluster, such as one user's, are not independent.

An estimate ΣX / ΣD is off by about the sum of z / ΣD, with z = X - value D. So z is summed within each cluster before
it is squared (Liang and Zeger, 1986), and those sums are judged as a small sample of plain returns is.
"""

import numpy as np

from mcdist.estimators.intervals.figures import Figures, figures
from mcdist.estimators.intervals.gate import Gate
from mcdist.estimators.intervals.reading import Reading, enough_evidence
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.clusters import EPISODES, D, X

NOT_FOR_CLUSTERS = "The episodes are clustered, and this has no error that allows for it."


def influence(sums: np.ndarray, x: int = X, d: int = D) -> np.ndarray:
    """A term for each cluster, whose mean has the error of the ratio of two fields' sums."""
    with np.errstate(all="ignore"):
        value = sums[:, x].sum() / sums[:, d].sum()
        return (sums[:, x] - value * sums[:, d]) / sums[:, d].mean()


def _figures(x: np.ndarray, d: np.ndarray | None = None) -> Figures:
    record = moments.new_records(1)
    moments.add_by_stretch(record, np.array([len(x)]), 0, x, d, None, True)
    return figures(record)


def allow_for_clusters(reading: Reading, terms: np.ndarray, weighted: np.ndarray) -> None:
    """Give a reading the error of the mean of `terms`. `weighted` has the sums of the weighted estimator."""
    weights = reading.gate.weights
    # A whole cluster may get one action, which widens the test of the mean weight too.
    weight_error = _figures(influence(weighted, D, EPISODES)).stderr
    square = weights.mean_weight**2 + weight_error**2 * (weights.count - 1)
    reading.judge_again(weights=weights._replace(weight_square=square))

    spread = _figures(terms)
    sizes = _figures(np.zeros(len(terms)), weighted[:, D].copy())
    mean = Reading.of(Gate(spread, spread, None, None), reading.confidence)
    mean.allow_small_samples()
    reading.error, reading.reach = mean.error, mean.reach
    reading.is_plain = False
    # A large cluster draws the estimate to itself, so its own z can hide it.
    are_even = sizes.weight_evidence >= enough_evidence(sizes.count)
    why = f"The {len(terms):,} clusters are too few, or a few of them make the variance. Use more clusters."
    if reading.failed_test(0) in (None, "mean_weight"):
        reading.veto(np.isnan(mean.stderr) | ~are_even, why)
