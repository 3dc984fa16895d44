"""A log's features and states, cut into bins, so that sums over ranges of them are cheap."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcdist.kernels.jit import kernel

BINS = 256
REST = BINS - 1  # the bin of missing numbers, and of categories too rare to have their own
FEWEST_ROWS = 10  # in the bin at either end


@dataclass
class Covariate:
    """A column that was known before the action. Its first `ordered` bins are ranges of numbers, in order."""

    name: str
    bins: np.ndarray  # by row
    ordered: int
    label: Callable[[int], str]  # of any other bin
    numbers: np.ndarray | None = None  # by row

    @classmethod
    def of_numbers(cls, name: str, numbers: np.ndarray) -> "Covariate":
        """The bins are narrowest at the two ends, where small groups are most often treated apart."""
        ranked = np.sort(numbers[~np.isnan(numbers)])
        reach = np.log(max(len(ranked) / FEWEST_ROWS, 1))
        shares = 1 / (1 + np.exp(-np.linspace(-reach, reach, REST - 1)))
        edges = np.unique(ranked[(shares * len(ranked)).astype(np.int64)]) if len(ranked) else ranked
        bins = np.empty(len(numbers), np.uint8)
        _find_bins(np.ascontiguousarray(numbers), np.pad(edges, (0, BINS - len(edges)), constant_values=np.inf), bins)
        return cls(name, bins, len(edges) + 1, lambda _: "missing", numbers)

    @classmethod
    def of_categories(cls, name: str, codes: np.ndarray, label: Callable[[int], str]) -> "Covariate":
        """`codes` count from 0, and `label` gives the name of one."""
        rows = np.bincount(codes)
        commonest = np.argsort(-rows, kind="stable")[:REST]
        bin_of = np.full(len(rows), REST, np.uint8)
        bin_of[commonest] = np.arange(len(commonest))
        return cls(name, bin_of[codes], 0, lambda place: "a rare one" if place == REST else label(commonest[place]))

    def describe(self, first: int, stop: int) -> str:
        """The bins from `first` up to `stop`, in words."""
        if self.numbers is None or first >= self.ordered:
            return f"{self.name} is {self.label(first)}"
        inside = self.numbers[(self.bins >= first) & (self.bins < stop)]
        low, high = inside.min(), inside.max()
        if low == high:
            return f"{self.name} is {low:.10g}"
        if low == np.nanmin(self.numbers):
            return f"{self.name} is at most {_short(high)}"
        if high == np.nanmax(self.numbers):
            return f"{self.name} is at least {_short(low)}"
        return f"{self.name} is from {_short(low)} to {_short(high)}"


def _short(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 1000 else f"{number:.3g}"


@kernel
def _find_bins(numbers: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """A binary search without branches, several times as fast as NumPy's on numbers in no order."""
    for i in range(len(numbers)):
        place = 0
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            place += step * (numbers[i] >= edges[np.uint64(place + step - 1)])
        bins[i] = REST if np.isnan(numbers[i]) else place


class Condition(NamedTuple):
    """The rows that lie in some bins of one covariate."""

    covariate: int
    first: int
    stop: int


class Sums(NamedTuple):
    """Of some value of the rows: by [covariate, bin], or by condition."""

    rows: np.ndarray
    total: np.ndarray
    squares: np.ndarray


@kernel
def _add_up(bins: np.ndarray, rows: np.ndarray, times: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for row in rows:
        count, value = times[row], values[row]
        for covariate in range(bins.shape[1]):
            place = bins[row, covariate]
            sums[covariate, place, 0] += count
            sums[covariate, place, 1] += count * value
            sums[covariate, place, 2] += count * value * value


@kernel
def _add_ranges(running: np.ndarray, conditions: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(sums)):
        covariate, first, stop = conditions[i]
        sums[i] = running[covariate, stop - 1] - (running[covariate, first - 1] if first else 0.0)


class Covariates:
    """Those of some rows, each of which occurred `times` times."""

    def __init__(self, columns: Sequence[Covariate], times: np.ndarray) -> None:
        self.columns, self.times = columns, times
        self.bins = np.column_stack([column.bins for column in columns])
        self.is_ordered = np.arange(BINS) < np.array([column.ordered for column in columns])[:, None]

    def __len__(self) -> int:
        return len(self.columns)

    def by_bin(self, rows: np.ndarray, values: np.ndarray) -> Sums:
        """`values` has one for every row, and `rows` says which to add up."""
        sums = np.zeros((len(self), BINS, 3))
        _add_up(self.bins, rows, self.times, values, sums)
        return Sums(*np.moveaxis(sums, 2, 0))

    @functools.cached_property
    def conditions(self) -> np.ndarray:
        """The fields of each condition that is tried: every bin alone, and all below or above every edge."""
        found = []
        for number, column in enumerate(self.columns):
            used = np.flatnonzero(np.bincount(column.bins))
            edges = np.arange(1, column.ordered)
            first = np.concatenate([used, np.zeros_like(edges), edges])
            stop = np.concatenate([used + 1, edges, np.full_like(edges, column.ordered)])
            found.append(np.column_stack([np.full_like(first, number), first, stop]))
        return np.concatenate(found)

    def by_condition(self, by_bin: Sums) -> Sums:
        sums = np.empty((3, len(self.conditions)))
        for own, total in zip(by_bin, sums, strict=True):
            _add_ranges(np.ascontiguousarray(own.cumsum(axis=1)), self.conditions, total)
        return Sums(*sums)

    def meeting(self, condition: Condition, rows: np.ndarray) -> np.ndarray:
        """Those of these rows that meet it."""
        bins = self.columns[condition.covariate].bins[rows]
        return np.compress((bins >= condition.first) & (bins < condition.stop), rows)

    def describe(self, conditions: Sequence[Condition]) -> str:
        """The rows that meet all of these, in words."""
        parts = []
        for covariate in dict.fromkeys(condition.covariate for condition in conditions):
            own = [condition for condition in conditions if condition.covariate == covariate]
            first, stop = max(each.first for each in own), min(each.stop for each in own)
            parts.append(self.columns[covariate].describe(first, stop))
        return " and ".join(parts)
