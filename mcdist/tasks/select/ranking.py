"""A selection's table, with a row for each candidate."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from mcdist.estimators.intervals.figures import Figures
from mcdist.exact.answers import Exact
from mcdist.results.tasks import STATUSES, Status
from mcdist.settings.describe import spelt
from mcdist.settings.groups import plain
from mcdist.tasks.estimating.targets import nullable
from mcdist.tasks.select.candidates import Point

OWN_COLUMNS = ("target", "episodes", "value", "stderr", "exact", "status")


def free_columns(names: Iterable[str], prefix: str, taken: Iterable[str]) -> dict[str, str]:
    """The column for each name: itself, with `prefix` before it if it is taken."""
    used = set(taken)
    columns = {}
    for name in names:
        column = name
        while column in used:
            column = prefix + column
        used.add(column)
        columns[name] = column
    return columns


def _parameter(values: list[object]) -> pa.Array:
    """The column of one of the grid's keywords. It is text if the values are of several kinds."""
    values = [plain(value) for value in values]
    kinds = {type(value) for value in values if value is not None}
    is_number = kinds <= {int, float} and all(abs(value) < 2**53 for value in values if isinstance(value, int))
    if is_number or kinds in ({bool}, {str}):
        return pa.array(values)
    return pa.array([spelt(value) for value in values])


def order_of(statuses: Sequence[Status], gains: np.ndarray) -> np.ndarray:
    """The candidates by their status, and then with the best estimate first."""
    return np.lexsort((-gains, np.array([STATUSES.index(status) for status in statuses])))


def ranking_table(
    exact: Mapping[str, Exact],
    points: Sequence[Point],
    grid_columns: Mapping[str, str],
    value: Figures,
    metrics: Mapping[str, Figures],
    statuses: Sequence[Status],
) -> pa.Table:
    """The rows are still in the order of the candidates. `metrics` has the figures for each metric's column."""
    columns = {"target": pa.array(list(exact), pa.string())}
    for key, column in grid_columns.items():
        columns[column] = _parameter([point.get(key) for point in points])
    columns |= {"episodes": value.count.astype(np.int64), "value": value.value, "stderr": value.stderr}
    if any(each.value is not None for each in exact.values()):
        columns["exact"] = pa.array([each.value for each in exact.values()], pa.float64())
    columns |= {column: nullable(metric.value) for column, metric in metrics.items()}
    return pa.table({**columns, "status": pa.array(statuses, pa.string())})
