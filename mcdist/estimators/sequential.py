"""Constant step size: V += alpha (X - D V), from V = 0, in the order of episodes and then of time.

Any stretch of samples maps V to KEPT V + VALUE, so shards compose exactly.
"""

from typing import Any

import numpy as np

from mcdist.estimators.moments import COUNT, power
from mcdist.kernels.jit import kernel

VALUE, KEPT = 0, 1


@kernel
def add(
    records: np.ndarray,
    touched: np.ndarray,
    cell: np.ndarray,
    step: np.ndarray,
    x: np.ndarray,
    d: Any,
    exponent: Any,
    alpha: float,
) -> None:
    for i in range(len(step)):
        record, scale = records[cell[i]], 1.0 if exponent is None else power(exponent[step[i]])
        if record[COUNT] == 0:
            touched[0] += 1
            touched[touched[0]], record[KEPT] = cell[i], 1.0
        kept = 1 - alpha * (1.0 if d is None else d[step[i]] * scale)
        record[VALUE] = kept * record[VALUE] + alpha * x[step[i]] * scale
        record[KEPT] *= kept
        record[COUNT] += 1


def merge_rows(records: np.ndarray, keys: np.ndarray, later: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        records[keys, VALUE] = later[:, KEPT] * records[keys, VALUE] + later[:, VALUE]
    records[keys, COUNT] += later[:, COUNT]
