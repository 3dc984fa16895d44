"""Sine and cosine with vector instructions, which give the bits that Python's give.

glibc's are within 0.55 units in the last place. So wherever the true value is clearly further than 0.05 from halfway
between two floats, its answer is the nearer one, and only the other lanes have to call it. For small angles it adds a
smaller correction to a term that is exact, and is within 0.51.
"""

import math
from typing import Any

from mcdist.compiler import numbers
from mcdist.compiler.numbers import Varying, both, choose, negate, reinterpreted, rounded

HALF_PI, HALF_PI_REST = 1.57079632673412561417, 6.07710050650619224932e-11  # the first has 33 bits
ROUNDING = 2.0**-53
DOUBT, DOUBT_IF_SMALL = 0.05, 0.015  # in units of the last place
SMALL = {"sin": 0.125, "cos": 0.75}
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 10)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(2, 10)]


def _times_plus(a: Any, b: Any, c: Any) -> Varying:
    """Rounded once or twice, as the CPU likes. That may change which lanes call the library, but no answer."""
    return numbers.compute("fmuladd", float, a, b, c)


def _polynomial(coefficients: list[Any], x: Varying) -> Varying:
    """The first term is added last, so that only its rounding counts. The others go in pairs, as none then waits."""
    terms, power = coefficients[1:], x
    while len(terms) > 1:
        pairs = [_times_plus(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    return _times_plus(terms[0], x, coefficients[0])


def sine_or_cosine(name: str, angle: Varying) -> Varying:
    angle = numbers.cast(angle, float)
    turns = rounded("roundeven", angle * (2 / math.pi))
    near, rest = angle - turns * HALF_PI, turns * HALF_PI_REST
    x = near - rest
    lost, square = (near - x) - rest, x * x
    quarter = reinterpreted(turns + (1.5 * 2**52 + (name == "cos")), int)  # its low bits are the integer's

    # The value is head + tail, to within error.
    is_sine, half = (quarter & 1) == 0, 0.5 * square
    head = choose(is_sine, x, 1 - half)
    cosine_tail = ((1 - (1 - half)) - half) + _times_plus(square * square, _polynomial(_COSINE, square), -(x * lost))
    sine_tail = _times_plus(x * square, _polynomial(_SINE, square), lost * (1 - half))
    tail = choose(is_sine, sine_tail, cosine_tail)
    error = _times_plus(ROUNDING, _times_plus(5, abs(tail), choose(is_sine, 0.0, half)), 2e-26 * abs(turns))

    doubt = choose(abs(angle) < SMALL[name], 2 * ROUNDING * DOUBT_IF_SMALL, 2 * ROUNDING * DOUBT)
    margin = _times_plus(doubt, reinterpreted(reinterpreted(head, int) & (0x7FF << 52), float), error)
    value = head + (tail + margin)
    is_clear = both(value == head + (tail - margin), both(abs(turns) < 2**20, abs(angle) > 1e-100))
    sign = numbers.compute("shl", int, quarter & 2, 62)
    with numbers.only_where(negate(is_clear)):
        called = numbers.by_lane(name, angle)
    return choose(is_clear, reinterpreted(reinterpreted(value, int) ^ sign, float), called)
