"""What is known of a number's range while compiling. It spares checks, and allows narrower instructions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Bounds(NamedTuple):
    """They hold in the lanes that use the number. Other lanes may have anything."""

    low: Any
    high: Any

    @property
    def size(self) -> Any:
        return max(-self.low, self.high)

    def inside(self, other: "Bounds") -> bool:
        return bool(other.low <= self.low and self.high <= other.high)

    def union(self, other: "Bounds") -> "Bounds":
        return Bounds(min(self.low, other.low), max(self.high, other.high))

    def clipped(self, other: "Bounds") -> "Bounds":
        """What is left once a check has kept the number inside `other`."""
        return Bounds(min(max(self.low, other.low), other.high), max(min(self.high, other.high), other.low))

    def magnitude(self) -> "Bounds":
        return self if self == UNKNOWN else Bounds(max(self.low, -self.high, 0), self.size)


UNKNOWN = Bounds(-math.inf, math.inf)  # the only bounds that allow NaN
FLAG = Bounds(0, 1)
INT32 = Bounds(-(2**31), 2**31 - 1)
INT64 = Bounds(-(2**63), 2**63 - 1)


def around_zero(size: int) -> Bounds:
    return Bounds(-size, size)


def exactly(number: Any) -> Bounds:
    return Bounds(number, number) if number == number else UNKNOWN


def corners(function: Callable[[Any, Any], Any], a: Bounds, b: Bounds) -> Bounds:
    """Of a function that is monotone in each argument. Rounding is monotone too, so floats need no margin."""
    if max(a.size, b.size) == math.inf:
        return UNKNOWN
    results = [function(x, y) for x in a for y in b]
    bounds = Bounds(min(results), max(results))
    return bounds if bounds.size < math.inf else UNKNOWN


def decide(comparison: str, a: Bounds, b: Bounds) -> bool | None:
    """What <, <=, == or != gives for all numbers within these bounds, or None if that depends on them."""
    if UNKNOWN in (a, b):
        return None
    if comparison == "<":
        always, never = a.high < b.low, a.low >= b.high
    elif comparison == "<=":
        always, never = a.high <= b.low, a.low > b.high
    else:
        always, never = a.low == a.high == b.low == b.high, a.high < b.low or b.high < a.low
        if comparison == "!=":
            always, never = never, always
    return bool(always) if always or never else None
