"""Sums of floats, in the order and with the care that Python and NumPy take, since `total >= 1` can rest on it."""

import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mcdist.compiler.arithmetic.numbers import Varying, both, fail_if, is_finite, kind_of, labelled, typed, types_of
from mcdist.compiler.containers.values import select

_IS_COMPENSATED = sys.version_info >= (3, 12)
_PYTHONS = {bool, int, float}
STRANDS, BLOCK = 8, 128


def _agreeing(comparison: Callable[[Any, Any], Any]) -> Callable[["_AmbiguousSum", Any], Any]:
    def compare(total: "_AmbiguousSum", other: Any) -> Any:
        plain, careful = (comparison(each, other) for each in total.candidates)
        fail_if(
            plain != careful, "compares a sum of floats that are only sometimes NumPy's (write float() around each)"
        )
        return plain

    return compare


class _AmbiguousSum(Varying):
    """A sum whose last digit rests on whose floats its terms are. That matters once it is compared."""

    def __init__(self, plain: Varying, careful: Varying) -> None:
        super().__init__(plain.register, plain.types)
        self.candidates = plain, careful

    __lt__, __le__, __gt__, __ge__ = map(_agreeing, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_agreeing, (operator.eq, operator.ne))


class Total(NamedTuple):
    """The builtin `sum` so far. From Python 3.12, it keeps what rounding has lost of its own floats (Neumaier)."""

    rounded: Any
    lost: Any = 0.0

    def takes_care_of(self, item: Any) -> bool:
        may_be_pythons = float in types_of(self.rounded) and not types_of(item).isdisjoint(_PYTHONS)
        return _IS_COMPENSATED and may_be_pythons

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
        types = types_of(self.rounded)
        careful = labelled(select(is_needed, self.rounded + self.lost, self.rounded), types)
        return careful if types <= _PYTHONS else _AmbiguousSum(self.rounded, careful)


def summable(number: Any) -> Any:
    """NumPy adds up bools and small integers in 64 bits."""
    return typed(np.sum, lambda x: x, number)


def in_turn(items: list[Any]) -> Any:
    total = items[0] if items else 0.0
    for item in items[1:]:
        total = total + item
    return total


def first_half(length: int) -> int:
    """Where NumPy splits so many numbers, if they are more than a block."""
    return length // 2 // STRANDS * STRANDS


def pairwise(items: list[Any]) -> Any:
    """NumPy's sum of numbers that lie side by side: eight strands within a block, and blocks by halves."""
    if len(items) < STRANDS:
        return in_turn(items)
    if len(items) > BLOCK:
        half = first_half(len(items))
        return pairwise(items[:half]) + pairwise(items[half:])
    whole = len(items) - len(items) % STRANDS
    sums = [in_turn(items[strand:whole:STRANDS]) for strand in range(STRANDS)]
    while len(sums) > 1:
        sums = list(map(operator.add, sums[::2], sums[1::2]))
    return in_turn([*sums, *items[whole:]])
