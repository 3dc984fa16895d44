"""The lines of a part of a CSV file, split and parsed in one sweep for as long as they are ASCII with no quotes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64

from mcdist.kernels.jit import inline, kernel, signed

NUMBERS = ("reward", "behavior_prob", "behavior_logp", "target_prob")  # anywhere else, 1.10 may not be 1.1
POINT, DECIMAL, TEXT = 1, 2, 4  # a cell has a point; which cannot separate thousands; or it is no short, plain number
ROWS = 1 << 16
_POWERS = 10.0 ** np.arange(16)


@inline
def _digits(text: np.ndarray, at: Any, number: int) -> tuple[int, Any]:
    """The number with the digits at this place appended, and the place after them."""
    while 48 <= text[at] <= 57:
        number, at = 10 * number + signed(text[at]) - 48, at + uint64(1)
    return number, at


@kernel
def _sweep(text: np.ndarray, separator: int, starts: np.ndarray, numbers: np.ndarray, kinds: np.ndarray) -> int:
    """Returns how many rows it read, or 0 if it met anything unusual. The text ends in a line break."""
    at, one, width = uint64(0), uint64(1), len(kinds)
    for row in range(numbers.shape[1]):
        for column in range(width):
            starts[column, row], is_negative = at, text[at] == 45
            first = at + uint64(is_negative)
            digits, at = _digits(text, first, 0)
            whole, decimals, number = at - first, uint64(0), np.float64(digits)
            if text[at] == 46:
                digits, at = _digits(text, at + one, digits)
                decimals = at - first - whole - one
                number = digits / _POWERS[decimals & uint64(15)]  # both are exact, so this rounds once
                kinds[column] |= POINT | DECIMAL * ((decimals != uint64(3)) | (text[first] == 48))
            numbers[column, row] = -number if is_negative else number
            has_zero_first = (text[first] == 48) & (whole > one)
            if (whole == uint64(0)) | (whole + decimals > uint64(15)) | has_zero_first:
                kinds[column] |= TEXT
            while (text[at] != separator) & (text[at] != 10) & (text[at] != 13):
                if text[at] == 34 or text[at] > 127:
                    return 0
                kinds[column] |= TEXT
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


def bare_batches(
    text: np.ndarray, separator: str, width: int, places: Mapping[str, int]
) -> Iterator[tuple[dict[str, pa.Array], list[str], np.ndarray]]:
    """Columns by our names, those of them that showed a decimal point, and the text that is left."""
    rows = min(ROWS, ROWS * 16 // width)
    starts = np.empty((width + 1, rows + 9), np.int32)
    numbers = np.empty((width, rows + 8))
    while len(text):
        kinds = np.zeros(width, np.int64)
        count = _sweep(text, ord(separator), starts, numbers, kinds)
        if not count:
            return
        columns = {}
        for name, place in places.items():
            if name in NUMBERS and kinds[place] in (0, POINT | DECIMAL):
                columns[name] = pa.array(numbers[place, :count].copy())
            elif kinds[place] == 0:
                columns[name] = pa.array(numbers[place, :count].astype(np.int64))
            else:
                edges = np.column_stack([starts[place, :count], starts[place + 1, :count] - 1])
                cells = pa.StringArray.from_buffers(2 * count - 1, pa.py_buffer(edges), pa.py_buffer(text))
                columns[name] = cells.take(np.arange(0, 2 * count, 2))
        text = text[starts[0, count] :]
        yield columns, [name for name in places if name in NUMBERS and kinds[places[name]] & DECIMAL], text
