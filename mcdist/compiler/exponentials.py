"""exp and log with vector instructions, which give the bits that Python's give, in the way of sines.py.

glibc's exp is within 0.511 units in the last place, and its log within 0.52.
"""

import math
from typing import Any

from mcdist.compiler import numbers
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.numbers import Varying, both, compute, narrowed, reinterpreted
from mcdist.compiler.series import ROUNDING, called_unless, polynomial, sum_if_clear, times_plus

LOG_2, LOG_2_REST = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first has 32 bits
EXP_DOUBT, LOG_DOUBT = 0.012, 0.025  # in units of the last place
_SMALL = 0.347  # just over half of log(2)
_NEGLIGIBLE = 1e-19
_SHIFT = 1.5 * 2.0**52  # a sum with this is whole, and its low bits are the integer's
_EXP = [1 / math.factorial(k) for k in range(3, 16)]
_ATANH = [2 / (2 * k + 1) for k in range(1, 12)]
_ROOT_OF_HALF = 0x3FE6A09E667F3BCD  # its bits


def _high_half(x: Varying) -> Varying:
    """Its square is exact."""
    return reinterpreted(reinterpreted(x, int) & -(1 << 27), float)


def exp(power: Varying) -> Varying:
    """2^k exp(x), for a small x. Where bounds show that the power is small itself, k is 0."""
    power = numbers.cast(power, float)
    size = numbers.bounds_of(power).size
    if size <= _SMALL:
        value, is_clear = _small_exp(power, None, size)
        return narrowed(called_unless(is_clear, value, "exp", power), Bounds(0.7, 1.5))
    shifted = times_plus(power, 1 / math.log(2), _SHIFT)
    k = shifted - _SHIFT
    value, is_clear = _small_exp(times_plus(k, -LOG_2, power), k * LOG_2_REST, _SMALL)
    scaled = compute("add", int, reinterpreted(value, int), compute("shl", int, reinterpreted(shifted, int), 52))
    result = called_unless(both(is_clear, abs(power) < 700), reinterpreted(scaled, float), "exp", power)
    return narrowed(result, Bounds(0.0, 2 * math.exp(size))) if size < 700 else result


def _small_exp(near: Varying, rest: Varying | None, size: float) -> tuple[Varying, Any]:
    """exp(near - rest), and whether that is clear. It is 1 + x + x^2 / 2 + curve, of which head + lost is exact."""
    x = near if rest is None else near - rest
    high, line = _high_half(near), 1 + near
    half_high = 0.5 * high
    head = times_plus(half_high, high, line)
    lost, low = ((1 - line) + near) + times_plus(half_high, high, line - head), near - high
    if rest is not None:
        lost, low = lost - rest, low - rest
    terms = [each for k, each in enumerate(_EXP) if k < 2 or each * size ** (k + 3) > _NEGLIGIBLE]
    curve = (x * x * x) * polynomial(terms, x)
    tail = curve + times_plus(low, times_plus(0.5, x, half_high), lost)
    return sum_if_clear(head, tail, times_plus(10 * ROUNDING, abs(curve), 2 * _NEGLIGIBLE), EXP_DOUBT)


def near_one(number: Varying) -> tuple[Varying, Varying]:
    """(m, k), where a positive number is m 2^k, and m lies from the root of 1/2 up to that of 2."""
    bits = reinterpreted(number, int)
    biased = compute("lshr", int, compute("add", int, bits, (1023 << 52) - _ROOT_OF_HALF), 52, bounds=Bounds(0, 4095))
    k = biased - 1023
    return narrowed(reinterpreted(compute("sub", int, bits, compute("shl", int, k, 52)), float), Bounds(0.7, 1.5)), k


def log(number: Varying) -> Varying:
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
    return called_unless(both(is_clear, is_ordinary), value, "log", number)
