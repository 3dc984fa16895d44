"""An evaluation's quantiles, and its table of returns."""

import numpy as np
import pyarrow as pa

from mcdist.estimators import distribution
from mcdist.estimators.clusters import NOT_FOR_CLUSTERS
from mcdist.estimators.distribution import HIGH, LOW, TOTAL, WEIGHT
from mcdist.estimators.totals import Totals
from mcdist.results.estimates import Quantile
from mcdist.tasks.targets import Target


def _bins(target: Target, totals: Totals) -> np.ndarray:
    """Empty if there is no weight, or more than a float holds."""
    bins = totals[target.request.distribution(target.number)]
    return bins if np.isfinite(bins[:, [WEIGHT, TOTAL]]).all() else bins[:0]


def quantiles(target: Target, totals: Totals, shares: list[float], minimize: bool) -> dict[float, Quantile]:
    bins = _bins(target, totals)
    doubt = NOT_FOR_CLUSTERS if target.request.clustered else target.doubt_of_weights(totals)
    if not len(bins):
        return dict.fromkeys(shares, Quantile(withheld=doubt or "The weights are beyond the range of a float."))
    found = {}
    for share in shares:
        value, tail_mean, interval, episodes = distribution.quantile(bins, share, target.confidence)
        if minimize:  # the risk is in the high costs
            tail_mean = (bins[:, TOTAL].sum() / bins[:, WEIGHT].sum() - share * tail_mean) / (1 - share)
        withheld = doubt
        if interval is None and not doubt:
            withheld = f"The episodes are worth {episodes:,.0f} here, too few to bound this quantile. Use more."
        found[share] = Quantile(value, None if withheld or not interval else list(interval), tail_mean, withheld)
    return found


def returns_table(target: Target, totals: Totals) -> pa.Table:
    """A row for each bin of returns, from `low` to `high`, with their mean `value`."""
    bins = _bins(target, totals)
    probability = bins[:, WEIGHT] / bins[:, WEIGHT].sum()
    value = np.clip(bins[:, TOTAL] / bins[:, WEIGHT], bins[:, LOW], bins[:, HIGH])
    columns = {"value": value, "low": bins[:, LOW], "high": bins[:, HIGH], "probability": probability}
    return pa.table({**columns, "cumulative": probability.cumsum()})
