"""The lines of a part of a CSV file, split and parsed in one sweep for as long as they are ASCII with no quotes."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy import uint64

from mcdist.kernels.jit import inline, kernel, signed

NUMBERS = ("reward", "behavior_prob", "behavior_logp", "target_prob")  # anywhere else, 1.10 may not be 1.1
POINT, DECIMAL, TEXT = 1, 2, 4  # a cell has a point; which cannot separate thousands; or it is no short, plain number
ROWS = 1 << 16
SHORT, LONGEST = 15, 18  # digits that a float holds exactly, and that an integer does
_POWERS = np.array([float(10**power) for power in range(23)])  # all that are exact


class BareBatch(NamedTuple):
    columns: dict[str, pa.Array]  # by our names
    with_points: list[str]  # those of them that showed a decimal point
    rest: np.ndarray  # the text that is left


@inline
def _digits(text: np.ndarray, at: uint64, number: int) -> tuple[int, uint64]:
    """The number with the digits at this place appended, and the place after them."""
    while 48 <= text[at] <= 57:
        number, at = 10 * number + signed(text[at]) - 48, at + uint64(1)
    return number, at


@inline
def _halves(number: float) -> tuple[float, float]:
    """Two floats of 26 bits that sum to it, so that their products are exact (Dekker, 1971)."""
    scaled = number * (2.0**27 + 1)
    high = scaled - (scaled - number)
    return high, number - high


@inline
def _long_quotient(digits: int, power: float) -> float:
    """The float nearest to digits / power, or NaN if that lies almost halfway between two."""
    rounded = np.float64(digits)
    quotient = rounded / power
    product = quotient * power
    a, b = _halves(quotient)
    c, d = _halves(power)
    product_error = a * c - product + a * d + b * c + b * d
    correction = (rounded - product - product_error + (digits - signed(rounded))) / power
    nearest = quotient + correction * (1 - 1e-9)
    return nearest if nearest == quotient + correction * (1 + 1e-9) else np.nan


@inline
def _long_number(text: np.ndarray, first: uint64, stop: uint64, digits: int, decimals: uint64) -> float:
    """The number between these places, or NaN if it has so many `digits` or `decimals` that they are not exact."""
    while text[first] == 48 or text[first] == 46:
        first += uint64(1)
    if stop - first > uint64(LONGEST) or decimals >= uint64(len(_POWERS)):
        return np.nan
    return _long_quotient(digits, _POWERS[decimals])


@kernel
def _sweep(text: np.ndarray, separator: int, starts: np.ndarray, numbers: np.ndarray, kinds: np.ndarray) -> int:
    """Split and parse lines that end in a break. Returns how many it read, or 0 if it met anything unusual.

    A cell that is no plain number gets NaN.
    """
    at, one, width = uint64(0), uint64(1), len(kinds)
    for row in range(numbers.shape[1]):
        for column in range(width):
            starts[column, row], is_negative = at, text[at] == 45
            first = at + uint64(is_negative)
            digits, at = _digits(text, first, 0)
            whole, decimals, number = at - first, uint64(0), float(digits)
            if text[at] == 46:
                digits, at = _digits(text, at + one, digits)
                decimals = at - first - whole - one
                number = digits / _POWERS[decimals & uint64(SHORT)]  # a short one is rounded just once
                kinds[column] |= POINT | DECIMAL * ((decimals != uint64(3)) | (text[first] == 48))
            has_zero_first = (text[first] == 48) & (whole > one)
            if (whole == uint64(0)) | has_zero_first:
                kinds[column] |= TEXT
                number = np.nan
            elif whole + decimals > uint64(SHORT):
                kinds[column] |= TEXT
                number = _long_number(text, first, at, digits, decimals)
            numbers[column, row] = -number if is_negative else number
            while (text[at] != separator) & (text[at] != 10) & (text[at] != 13):
                if text[at] == 34 or text[at] > 127:
                    return 0
                kinds[column] |= TEXT
                numbers[column, row] = np.nan
                at += one
            if (text[at] == separator) == (column == width - 1):
                return 0
            at += one
        starts[width, row] = at
        at += uint64(text[at - one] == 13)
        if text[at - one] != 10:
            return 0
        starts[0, row + 1] = at
        if at == uint64(len(text)):
            return row + 1
    return numbers.shape[1]


def _cells(text: np.ndarray, starts: np.ndarray) -> pa.Array:
    """The text of some cells, from where each of them and the cell after it `starts`."""
    edges = np.column_stack([starts[0], starts[1] - 1])
    with_gaps = pa.StringArray.from_buffers(edges.size - 1, pa.py_buffer(edges), pa.py_buffer(text))
    return with_gaps.take(np.arange(0, edges.size, 2))


def _column(name: str, kind: int, numbers: np.ndarray, text: np.ndarray, starts: np.ndarray) -> pa.Array:
    """Floats or integers where nothing is lost by that, and otherwise text."""
    if name in NUMBERS and (kind == 0 or kind & DECIMAL):
        floats, unread = numbers.copy(), np.flatnonzero(np.isnan(numbers))
        with contextlib.suppress(pa.ArrowInvalid):
            if len(unread):
                floats[unread] = _cells(text, starts[:, unread]).cast(pa.float64())
            return pa.array(floats)
    return pa.array(numbers.astype(np.int64)) if kind == 0 else _cells(text, starts)


def bare_batches(text: np.ndarray, separator: str, width: int, places: Mapping[str, int]) -> Iterator[BareBatch]:
    """Batches of the columns at these `places`, up to the first batch that has anything unusual."""
    rows = min(ROWS, ROWS * 16 // width)
    starts = np.empty((width + 1, rows + 9), np.int32)
    numbers = np.empty((width, rows + 8))
    while len(text):
        kinds = np.zeros(width, np.int64)
        count = _sweep(text, ord(separator), starts, numbers, kinds)
        if not count:
            return
        columns = {
            name: _column(name, kinds[place], numbers[place, :count], text, starts[place : place + 2, :count])
            for name, place in places.items()
        }
        with_points = [name for name, place in places.items() if name in NUMBERS and kinds[place] & DECIMAL]
        text = text[starts[0, count] :]
        yield BareBatch(columns, with_points, text)
