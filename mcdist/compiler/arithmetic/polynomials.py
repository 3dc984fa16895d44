"""What the vector forms of the C library's functions share: a series, and a test of its last bit."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, choose, negate, reinterpreted

ROUNDING = 2.0**-53
LAST_PLACE = 2 * ROUNDING  # a unit in the last place of 1
Library = Callable[..., Varying]  # `numbers.by_lane`, as NumPy calls the C library, or `checked_by_lane` for `math`


def times_plus(a: Any, b: Any, c: Any) -> Varying:
    """Rounded once or twice, as the CPU likes. That may change which lanes call the library, but no answer."""
    return numbers.compute("fmuladd", float, a, b, c)


def polynomial(coefficients: list[Any], x: Varying) -> Varying:
    """The first term is added last, so that only its rounding counts. The others go in pairs, as none then waits."""
    terms, power = coefficients[1:], x
    while len(terms) > 1:
        pairs = [times_plus(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    return times_plus(terms[0], x, coefficients[0])


def shortened(coefficients: list[Fraction], reach: Fraction, count: int) -> tuple[float, ...]:
    """Fewer coefficients, for nearly the same polynomial from 0 to `reach`.

    Each highest power goes with a multiple of Chebyshev's polynomial, which is the smallest that has that power.
    """
    kept = list(coefficients)
    while (degree := len(kept) - 1) >= count:
        chebyshev = [
            (-4 / reach) ** k * math.comb(degree + k, 2 * k) * degree / (degree + k) for k in range(degree + 1)
        ]
        kept = [each - kept[-1] * term / chebyshev[-1] for each, term in zip(kept[:-1], chebyshev, strict=False)]
    return tuple(map(float, kept))


def sum_if_clear(head: Varying, tail: Varying, error: Varying, doubt: Any) -> tuple[Varying, Any]:
    """head + tail, and whether all within the error and the doubt rounds to the same. The doubt is relative."""
    power_of_two = reinterpreted(reinterpreted(head + tail, int) & (0x7FF << 52), float)
    margin = times_plus(doubt, power_of_two, error)
    value = head + (tail + margin)
    return value, value == head + (tail - margin)


def called_unless(is_clear: Any, value: Varying, library: Library, function: str, argument: Varying) -> Varying:
    """The value, or in the other lanes what the C library gives. Only those can be outside the function's domain."""
    with numbers.only_where(negate(is_clear)):
        called = library(function, argument)
    result: Varying = choose(is_clear, value, called)
    return result
