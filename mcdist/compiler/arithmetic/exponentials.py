"""exp and log with vector instructions, which give the bits that Python's give, in the way of `sines.py`.

glibc's exp is within 0.511 units in the last place, and its log within 0.52.
"""

import math

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, both, compute, narrowed, reinterpreted
from mcdist.compiler.arithmetic.polynomials import (
    LAST_PLACE,
    ROUNDING,
    Library,
    called_unless,
    polynomial,
    sum_if_clear,
    times_plus,
)
from mcdist.compiler.bounds import Bounds

LOG_2, LOG_2_REST = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first has 32 bits
EXP_DOUBT, LOG_DOUBT = 0.012 * LAST_PLACE, 0.025 * LAST_PLACE
_SMALL = 0.25
_CUT_OFF = 2e-19  # more than the terms that a series for exp leaves out
_SHIFT = 1.5 * 2.0**52  # a sum with this is whole, and its low bits are the integer's
_EXP = [1 / math.factorial(k) for k in range(15)]
_ATANH = [2 / (2 * k + 1) for k in range(1, 12)]
_ROOT_OF_HALF = 0x3FE6A09E667F3BCD  # its bits


def _high_half(x: Varying) -> Varying:
    """Its square is exact."""
    return reinterpreted(reinterpreted(x, int) & -(1 << 27), float)


def exp(library: Library, power: Varying) -> Varying:
    """2^k exp(x), for a small x."""
    power = numbers.cast(power, float)
    size = numbers.bounds_of(power).size
    if size <= _SMALL:
        return narrowed(_exp_of_a_small(power), Bounds(0.7, 1.3))
    shifted = times_plus(power, 1 / math.log(2), _SHIFT)
    k = shifted - _SHIFT
    near, rest = times_plus(k, -LOG_2, power), k * LOG_2_REST
    x = near - rest

    # exp(x) is 1 + x + x^2 / 2 + curve. Of that, head + lost is exact.
    high, line = _high_half(near), 1 + near
    half_high = 0.5 * high
    head = times_plus(half_high, high, line)
    lost = ((1 - line) + near) + times_plus(half_high, high, line - head)
    curve = (x * x * x) * polynomial(_EXP[3:], x)
    tail = curve + times_plus((near - high) - rest, times_plus(0.5, x, half_high), lost - rest)
    value, is_clear = sum_if_clear(head, tail, times_plus(10 * ROUNDING, abs(curve), _CUT_OFF), EXP_DOUBT)

    scaled = compute("add", int, reinterpreted(value, int), compute("shl", int, reinterpreted(shifted, int), 52))
    result = called_unless(both(is_clear, abs(power) < 700), reinterpreted(scaled, float), library, "exp", power)
    return narrowed(result, Bounds(0.0, 2 * math.exp(size))) if size < 700 else result


def _exp_of_a_small(x: Varying) -> Varying:
    """As of a day's return. Such a power is mostly far below its bounds, so that its square needs no special care."""
    head, curve = 1 + x, (x * x) * polynomial(_EXP[2:14], x)
    error = times_plus(6 * ROUNDING, curve, _CUT_OFF)
    value, is_clear = sum_if_clear(head, curve + ((1 - head) + x), error, EXP_DOUBT)
    return called_unless(is_clear, value, numbers.by_lane, "exp", x)


def near_one(number: Varying) -> tuple[Varying, Varying]:
    """(m, k), where a positive number is m 2^k, and m lies from the root of 1/2 up to that of 2."""
    bits = reinterpreted(number, int)
    biased = compute("lshr", int, compute("add", int, bits, (1023 << 52) - _ROOT_OF_HALF), 52, bounds=Bounds(0, 4095))
    k = biased - 1023
    return narrowed(reinterpreted(compute("sub", int, bits, compute("shl", int, k, 52)), float), Bounds(0.7, 1.5)), k


def log(library: Library, number: Varying) -> Varying:
    """k log(2) + log(1 + x), for a small x. With s = x / (2 + x), the last is 2 atanh(s)."""
    number = numbers.cast(number, float)
    mantissa, k = near_one(number)
    x = mantissa - 1
    s = x / (2 + x)

    # log(1 + x) is x - x^2 / 2 + curve. Of the whole, head + lost is exact.
    high = _high_half(x)
    half_square, half_square_rest = 0.5 * high * high, 0.5 * (x - high) * (x + high)
    curve = s * times_plus(s * s, polynomial(_ATANH, s * s), half_square + half_square_rest)
    whole = k * LOG_2
    near = whole + x
    head = near - half_square
    lost = ((whole - near) + x) + ((near - head) - half_square)
    tail = curve + (times_plus(k, LOG_2_REST, lost) - half_square_rest)
    error = times_plus(8 * ROUNDING, abs(curve), 1e-22 * abs(head))

    value, is_clear = sum_if_clear(head, tail, error, LOG_DOUBT)
    is_ordinary = both(number >= 2.0**-1022, number < 2.0**1023)
    return called_unless(both(is_clear, is_ordinary), value, library, "log", number)
