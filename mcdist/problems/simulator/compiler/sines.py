"""Sine and cosine with vector instructions, which give the bits that Python's give.

glibc's are within 0.55 units in the last place. So wherever the true value is clearly further than 0.05 from halfway
between two floats, its answer is the nearer one, and only the other lanes have to call it.
"""

import math
from typing import Any

from mcdist.problems.simulator.compiler import numbers
from mcdist.problems.simulator.compiler.numbers import Varying, both, choose, convert, intrinsic, negate

HALF_PI, HALF_PI_REST = 1.57079632673412561417, 6.07710050650619224932e-11  # the first has 33 bits
ROUNDING = 2.0**-53
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 10)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(2, 10)]


def polynomial(coefficients: Any, x: Any) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def sine_or_cosine(name: str, angle: Varying) -> Varying:
    angle = numbers.cast(angle, float)
    turns = intrinsic("roundeven", float, angle * (2 / math.pi))
    near, rest = angle - turns * HALF_PI, turns * HALF_PI_REST
    x = near - rest
    lost, square = (near - x) - rest, x * x
    quarter = convert("bitcast", turns + (1.5 * 2**52 + (name == "cos")), int)  # its low bits are the integer's

    # The value is head + tail, to within error.
    is_cosine, half = (quarter & 1) != 0, 0.5 * square
    head = choose(is_cosine, 1 - half, x)
    cosine_tail = ((1 - head) - half) + (square * square * polynomial(_COSINE, square) - x * lost)
    sine_tail = x * square * polynomial(_SINE, square) + lost * (1 - half)
    tail = choose(is_cosine, cosine_tail, sine_tail)
    error = ROUNDING * (5 * abs(tail) + choose(is_cosine, half, 0.0)) + 2e-26 * abs(turns)

    last_place = 2 * ROUNDING * convert("bitcast", convert("bitcast", head, int) & (0x7FF << 52), float)
    margin = error + 0.05 * last_place
    value = head + (tail + margin)
    is_clear = both(value == head + (tail - margin), both(abs(turns) < 2**20, angle != 0))
    with numbers.only_where(negate(is_clear)):
        called = numbers.by_lane(name, angle)
    return choose(is_clear, choose((quarter & 2) != 0, -value, value), called)
