"""The covariance of a target's estimate with the behavior's mean return, over the same episodes."""

import numpy as np

from mcdist.estimators.moments import WIDTH

# With z = X - VALUE D and g = G - MEAN: ZG is the sum of z g, and DG of D g.
COUNT, D, VALUE, MEAN, ZG, DG = range(6)


def tally(x: np.ndarray, d: np.ndarray | None, returns: np.ndarray) -> np.ndarray:
    weight, mean = len(x) if d is None else d.sum(), returns.mean()
    value, g = x.sum() / weight if weight else 0.0, returns - mean
    dg = 0.0 if d is None else (d * g).sum()
    record = np.zeros((1, WIDTH))
    record[0, :6] = len(x), weight, value, mean, ((x - value * (1 if d is None else d)) * g).sum(), dg
    return record


def merge_rows(records: np.ndarray, keys: np.ndarray, others: np.ndarray) -> None:
    for key, other in zip(keys, others, strict=True):
        both = np.stack([records[key], other]).T
        count, weight = both[COUNT].sum(), both[D].sum()
        value = (both[D] * both[VALUE]).sum() / weight if weight else 0.0
        mean = (both[COUNT] * both[MEAN]).sum() / count
        dg = both[DG] + (both[MEAN] - mean) * both[D]
        records[key, :6] = count, weight, value, mean, (both[ZG] + (both[VALUE] - value) * dg).sum(), dg.sum()


def covariance(record: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(record[ZG] / (record[D] * (record[COUNT] - 1)))
