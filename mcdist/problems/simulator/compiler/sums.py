"""Sums of floats, in the order and with the care that Python and NumPy take, since `total >= 1` can rest on it."""

import operator
import sys
from typing import Any, NamedTuple

from mcdist.problems.simulator.compiler.numbers import both, is_finite, kind_of, labelled, types_of
from mcdist.problems.simulator.compiler.values import select

_IS_COMPENSATED = sys.version_info >= (3, 12)
_PYTHONS = {bool, int, float}
_STRANDS, _BLOCK = 8, 128


class Total(NamedTuple):
    """The builtin `sum` so far. From Python 3.12, it keeps what rounding has lost of its own floats (Neumaier)."""

    rounded: Any
    lost: Any = 0.0

    def takes_care_of(self, item: Any) -> bool:
        are_pythons = kind_of(self.rounded) is float and kind_of(item) and types_of(self.rounded, item) <= _PYTHONS
        return _IS_COMPENSATED and bool(are_pythons)

    def plus(self, item: Any) -> "Total":
        total = self.rounded + item
        if kind_of(item) is not float:
            return Total(total, self.lost)
        is_larger = abs(self.rounded) >= abs(item)
        larger, smaller = select(is_larger, (self.rounded, item), (item, self.rounded))
        return Total(total, self.lost + ((larger - total) + smaller))

    def value(self) -> Any:
        is_needed = both(self.lost != 0, is_finite(self.lost))
        if is_needed is False:
            return self.rounded
        return labelled(select(is_needed, self.rounded + self.lost, self.rounded), types_of(self.rounded))


def in_turn(items: list[Any]) -> Any:
    total = items[0] if items else 0.0
    for item in items[1:]:
        total = total + item
    return total


def pairwise(items: list[Any]) -> Any:
    """NumPy's sum of numbers that lie side by side: eight strands within a block, and blocks by halves."""
    if len(items) < _STRANDS:
        return in_turn(items)
    if len(items) > _BLOCK:
        half = len(items) // 2 // _STRANDS * _STRANDS
        return pairwise(items[:half]) + pairwise(items[half:])
    whole = len(items) - len(items) % _STRANDS
    sums = [in_turn(items[strand:whole:_STRANDS]) for strand in range(_STRANDS)]
    while len(sums) > 1:
        sums = list(map(operator.add, sums[::2], sums[1::2]))
    return in_turn([*sums, *items[whole:]])
