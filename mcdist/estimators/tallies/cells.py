"""Moments by cell, where a cell is a state or a pair. Only the cells that a sample has touched have a record."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from mcdist.estimators.tallies.moments import (
    AHEAD,
    CENTRE,
    CUT,
    NARROW,
    add_copies,
    add_four_plain,
    add_sample,
    add_stretch,
    fetch_early,
    merge,
    new_records,
    widened,
)
from mcdist.estimators.terms.samples import MaybeArray
from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import seldom

LONG_RUN = 16  # from so many samples on, summing them as vectors pays


class Touched(NamedTuple):
    """Cells as kernels take them. The first used[0] keys and records are in use, in the order of their coming."""

    keys: np.ndarray
    records: np.ndarray
    used: np.ndarray
    place: np.ndarray  # by cell: its place among them, counted from 1, or 0


class Cells:
    def __init__(self) -> None:
        self.touched = _untouched(np.zeros(0, np.uint32), 0, NARROW)

    def reserve(self, size: int, width: int) -> Touched:
        """Room for the cells below `size`, in records of at least this width. It takes memory only once it is used."""
        old = self.touched
        if size <= len(old.keys) and width <= old.records.shape[1]:
            return old
        keys, records = self.listed()
        records = widened(records, width)
        size = max(size, len(old.keys) * 3 // 2)
        place = old.place if size <= len(old.place) else np.pad(old.place, (0, size - len(old.place)))
        new = self.touched = _untouched(place, size, records.shape[1])
        new.keys[: len(keys)] = keys
        new.records[: len(keys)] = records
        new.used[0] = len(keys)
        return new

    def listed(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells that were touched, and their records."""
        keys, records, (used,), _ = self.touched
        return keys[:used], records[:used]

    def drain(self) -> tuple[np.ndarray, np.ndarray]:
        """Hand the listed cells over, and start empty."""
        keys, records = self.listed()
        place = self.touched.place
        place[keys] = 0
        self.touched = _untouched(place, 0, NARROW)
        return keys, records

    def merge(self, size: int, keys: np.ndarray, records: np.ndarray) -> None:
        _merge(self.reserve(size, records.shape[1]), keys, records)


def _untouched(place: np.ndarray, room: int, width: int) -> Touched:
    return Touched(np.empty(room, np.int64), new_records(room, width), np.zeros(1, np.int64), place)


@inline
def row_of(touched: Touched, cell: int, centre: float = 0.0) -> Any:
    """Where the cell's record is, from now on and with this centre if it had none."""
    if seldom(touched.place[cell] == 0):
        touched.keys[touched.used[0]] = cell
        touched.records[touched.used[0], CENTRE] = centre
        touched.used[0] += 1
        touched.place[cell] = touched.used[0]
    return uint64(touched.place[cell]) - uint64(1)


@kernel
def _merge(touched: Touched, keys: np.ndarray, records: np.ndarray) -> None:
    for i in range(len(keys)):
        merge(touched.records[row_of(touched, keys[i])], records[i])


@inline
def empty(touched: Touched) -> None:
    """Start empty, in the same memory."""
    for i in range(touched.used[0]):
        touched.place[touched.keys[i]] = 0
        for field in range(touched.records.shape[1]):
            touched.records[i, field] = 0.0
    touched.used[0] = 0


@kernel
def add_cells(
    touched: Touched,
    cell_of: np.ndarray,
    outcome: np.ndarray,
    x: np.ndarray,
    d: MaybeArray,
    exponent: MaybeArray,
    shared: bool,
) -> None:
    """Add sample i to the cell cell_of[outcome[i]]."""
    records = touched.records
    in_fours = 0  # the samples that are added four at a time
    if d is None and records.shape[1] == NARROW:
        in_fours = len(outcome) & -4
        for begin in range(0, in_fours, 4):
            i, j, k, m = uint64(begin), uint64(begin + 1), uint64(begin + 2), uint64(begin + 3)
            rows = (
                row_of(touched, cell_of[outcome[i]], x[i]),
                row_of(touched, cell_of[outcome[j]], x[j]),
                row_of(touched, cell_of[outcome[k]], x[k]),
                row_of(touched, cell_of[outcome[m]], x[m]),
            )
            add_four_plain(records, rows, x, begin)
    for step in range(uint64(in_fours), uint64(len(outcome))):
        add_sample(records[row_of(touched, cell_of[outcome[step]], 0.0)], step, x, d, exponent, shared)


@kernel
def add_counted_cells(
    touched: Touched,
    cell: np.ndarray,
    count: np.ndarray,
    x: np.ndarray,
    d: MaybeArray,
    exponent: MaybeArray,
    shared: bool,
) -> None:
    """Add sample i to cell[i], count[i] times over."""
    for i in range(len(cell)):
        if count[i] > 0:
            add_copies(touched.records[row_of(touched, cell[i])], count[i], i, x, d, exponent, shared)


@kernel
def add_runs(
    touched: Touched,
    cells: np.ndarray,
    ends: np.ndarray,
    x: np.ndarray,
    d: MaybeArray,
    exponent: MaybeArray,
    shared: bool,
) -> None:
    """Add the samples from ends[r - 1] up to ends[r] to cells[r]."""
    end = signed(0)
    for run in range(len(cells)):
        coming = touched.place[cells[min(run + AHEAD, len(cells) - 1)]]
        fetch_early(touched.records, signed(coming) - 1)
        record = touched.records[row_of(touched, cells[run])]
        begin, end = end, signed(ends[run])
        if end - begin >= LONG_RUN:
            add_stretch(record, begin, end, x, d, exponent, shared)
        else:
            for i in range(uint64(begin), uint64(end)):
                add_sample(record, i, x, d, exponent, shared)


@kernel
def count_cuts(
    touched: Touched, cell_of: np.ndarray, outcome: np.ndarray, episode: np.ndarray, cut: np.ndarray, steps: np.ndarray
) -> None:
    """Count, in their cells, those of the steps whose episode was cut. `cut` says how many times it was."""
    for step in steps:
        if cut[episode[step]]:
            touched.records[row_of(touched, cell_of[outcome[step]]), CUT] += cut[episode[step]]
