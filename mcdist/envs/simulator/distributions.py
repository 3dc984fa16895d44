"""Single draws, from a function `unit()` that is uniform on [0, 1).

The common paths use only arithmetic, which has vector instructions and the same bits on every machine.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from mcdist.compiler.arithmetic.exponentials import near_one
from mcdist.compiler.arithmetic.numbers import Varying, both, cast, fail_unless
from mcdist.compiler.arithmetic.polynomials import shortened
from mcdist.compiler.arithmetic.uniform import Uniform
from mcdist.compiler.containers.values import direct, known_within

Unit = Callable[[], float]
# 2 atanh(x) / x and sin(pi x) / x, in powers of x^2, as far as a float can tell.
_ATANH = shortened([Fraction(2, 2 * k + 1) for k in range(12)], Fraction(295, 10_000), 7)
_SINE = shortened(
    [(-1) ** k * Fraction(math.pi) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(12)], Fraction(1, 4), 8
)


@direct
def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """By Horner's rule, with each product rounded, so that it has the same bits on every CPU."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@direct
def _odd_series(coefficients: tuple[float, ...], x: float) -> float:
    return polynomial(coefficients, x * x) * x


@direct
def _below(drawn: float, count: int) -> int:
    if isinstance(drawn, Uniform):
        return drawn.below(count)
    return cast(drawn * count, int)


@direct
def _near_one(x: Any) -> tuple[Any, Any]:
    """(m, k), where x is m 2^k, and m is as near to 1 as can be."""
    if isinstance(x, Varying):
        fail_unless(both(x >= 2.0**-1022, x < math.inf), "takes the logarithm of 0, or of an extreme")
        return near_one(cast(x, float))
    mantissa, exponent = math.frexp(x)
    return (2 * mantissa, exponent - 1) if mantissa < math.sqrt(0.5) else (mantissa, exponent)


def log(x: float) -> float:
    mantissa, exponent = _near_one(x)
    return _odd_series(_ATANH, (mantissa - 1) / (mantissa + 1)) + exponent * math.log(2)


def integers(unit: Unit, low: int, high: int, endpoint: bool) -> int:
    count = int(high) - int(low) + endpoint
    if not 0 < count <= 2**52:
        raise ValueError("rng.integers needs low < high, at most 2**52 apart")
    drawn = _below(unit(), min(count, 2**20))  # no chance is off by more than a part in 2^32
    redraw = count > 2**20
    while redraw:
        bits = int(unit() * 2**52)
        drawn = bits % count
        redraw = bits - drawn > 2**52 - count
    return int(low) + drawn


def uniform(unit: Unit, low: float, high: float) -> float:
    if not 0 <= high - low < math.inf:
        raise ValueError("rng.uniform needs low <= high, and both finite")
    return low + (high - low) * unit()


def exponential(unit: Unit, scale: float) -> float:
    if not scale >= 0:
        raise ValueError("rng.exponential needs scale >= 0")
    return scale * known_within(0.0 - log(1 - unit()), 0.0, 37.0)


def normal(unit: Unit, mean: float, deviation: float) -> float:
    """Box and Muller's method."""
    if not deviation >= 0:
        raise ValueError("rng.normal and rng.lognormal need a standard deviation >= 0")
    radius = math.sqrt(exponential(unit, 2.0))
    return mean + deviation * radius * known_within(_odd_series(_SINE, unit() - 0.5), -1.01, 1.01)


def lognormal(unit: Unit, mean: float, sigma: float) -> float:
    return math.exp(normal(unit, mean, sigma))


def gamma_parts(unit: Unit, shape: float) -> tuple[float, float]:
    """(x, y), where x exp(y) is the draw, which itself may underflow. Marsaglia and Tsang's method."""
    d = shape + (shape < 1) - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        z = normal(unit, 0.0, 1.0)
        root = 1 + c * z
        cube = root * root * root
        if cube > 0 and -exponential(unit, 1.0) < z * z / 2 + d * (1 - cube + log(cube)):
            return d * cube, -exponential(unit, 1.0) / shape if shape < 1 else 0.0


def gamma(unit: Unit, shape: float, scale: float) -> float:
    if not (0 <= shape < math.inf and scale >= 0):
        raise ValueError("rng.gamma needs shape >= 0 and scale >= 0")
    if shape == 0:
        return 0.0
    x, y = gamma_parts(unit, shape)
    return scale * (x * math.exp(y) if shape < 1 else x)


def beta(unit: Unit, a: float, b: float) -> float:
    if not (0 < a < math.inf and 0 < b < math.inf):
        raise ValueError("rng.beta needs a > 0 and b > 0")
    (first, first_log), (second, second_log) = gamma_parts(unit, a), gamma_parts(unit, b)
    if first_log < second_log:
        first *= math.exp(first_log - second_log)
    elif second_log < first_log:
        second *= math.exp(second_log - first_log)
    return first / (first + second)


def geometric(unit: Unit, p: float) -> int:
    if not 0 < p <= 1:
        raise ValueError("rng.geometric needs 0 < p <= 1")
    return 1 if p == 1 else 1 + int(exponential(unit, 1.0) / -math.log1p(-p))
