"""table[index], for a flat table of constant numbers and an index that varies."""

from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, cast, compute
from mcdist.compiler.bounds import INT64, UNKNOWN, Bounds, around_zero
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.known import InputTable


def entry(table: np.ndarray, index: Any) -> Any:
    """As Python's own number. Junk in idle lanes reads some entry."""
    kind = numbers.widest(table[0])
    if isinstance(table, InputTable):
        return _fetch(table, index, UNKNOWN if kind is float else around_zero(2**31 - 1))
    if table.tobytes() == table[:1].tobytes() * len(table):
        return table[0].item()
    if len(table) <= (4 if kind is float else 2):
        result = table[0].item()
        for place in range(1, len(table)):
            result = numbers.choose(index == place, table[place].item(), result)
        return result
    if kind is float:
        bounds = UNKNOWN if np.isnan(table).any() else Bounds(float(table.min()), float(table.max()))
        return _fetch(current().copy_of(table, float), index, bounds)
    return cast(_integer_entry(table, index), kind)


def _integer_entry(table: np.ndarray, index: Any) -> Any:
    bounds = Bounds(int(table.min()), int(table.max()))
    if not bounds.inside(INT64):
        raise Unsupported(numbers.OVERFLOW)
    if bounds.high - bounds.low == len(table) - 1 and (table[:-1] < table[1:]).all():  # it counts up
        return compute("add", int, index, bounds.low, bounds=bounds)
    width = (bounds.high - bounds.low).bit_length()
    if len(table) * width >= 63:
        return _fetch(current().copy_of(table, np.int64), index, bounds)
    packed = sum((each - bounds.low) << (place * width) for place, each in enumerate(table.tolist()))  # in one word
    shifted = compute("lshr", int, packed, numbers.known_below(cast(index, int), len(table)) * width)
    return compute("add", int, shifted & (2**width - 1), bounds.low, bounds=bounds)


def _fetch(table: np.ndarray, index: Any, bounds: Bounds) -> Varying:
    kind = float if table.dtype == float else int
    tables = current().tables
    tables.append(table)
    place = compute("clamp", int, index, len(table) - 1)
    return numbers.emit("fetch", kind, place.register, bounds=bounds, detail=len(tables) - 1)
