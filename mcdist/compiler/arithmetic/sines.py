"""Sine and cosine with vector instructions, which give the bits that Python's give.

glibc's are within 0.55 units in the last place. So wherever the true value is clearly further than 0.05 from halfway
between two floats, its answer is the nearer one, and only the other lanes have to call it. For small angles it adds a
smaller correction to a term that is exact, and is within 0.51.
"""

import math

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, both, choose, reinterpreted, rounded
from mcdist.compiler.arithmetic.polynomials import (
    LAST_PLACE,
    ROUNDING,
    Library,
    called_unless,
    polynomial,
    sum_if_clear,
    times_plus,
)

HALF_PI, HALF_PI_REST = 1.57079632673412561417, 6.07710050650619224932e-11  # the first has 33 bits
DOUBT, DOUBT_IF_SMALL = 0.05 * LAST_PLACE, 0.015 * LAST_PLACE
SMALL = {"sin": 0.125, "cos": 0.75}
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 10)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(2, 10)]


def sine_or_cosine(library: Library, name: str, angle: Varying) -> Varying:
    angle = numbers.cast(angle, float)
    turns = rounded("roundeven", angle * (2 / math.pi))
    near, rest = angle - turns * HALF_PI, turns * HALF_PI_REST
    x = near - rest
    lost, square = (near - x) - rest, x * x
    quarter = reinterpreted(turns + (1.5 * 2**52 + (name == "cos")), int)  # its low bits are the integer's

    # The value is head + tail, to within error.
    is_sine, half = (quarter & 1) == 0, 0.5 * square
    head = choose(is_sine, x, 1 - half)
    cosine_tail = ((1 - (1 - half)) - half) + times_plus(square * square, polynomial(_COSINE, square), -(x * lost))
    sine_tail = times_plus(x * square, polynomial(_SINE, square), lost * (1 - half))
    tail = choose(is_sine, sine_tail, cosine_tail)
    error = times_plus(ROUNDING, times_plus(5, abs(tail), choose(is_sine, 0.0, half)), 2e-26 * abs(turns))

    value, is_clear = sum_if_clear(head, tail, error, choose(abs(angle) < SMALL[name], DOUBT_IF_SMALL, DOUBT))
    is_ordinary = both(abs(turns) < 2**20, abs(angle) > 1e-100)
    signed = reinterpreted(value, int) ^ numbers.compute("shl", int, quarter & 2, 62)
    return called_unless(both(is_clear, is_ordinary), reinterpreted(signed, float), library, name, angle)
