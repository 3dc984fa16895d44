"""Single draws that are functions of those in `distributions.py`. They take NumPy's parameters."""

import math

from mcdist.envs.simulator.counts import binomial, poisson
from mcdist.envs.simulator.distributions import (
    Unit,
    exponential,
    gamma,
    gamma_parts,
    integers,
    log,
    normal,
)

_SLACK = 1e-12  # by which NumPy lets chances add up to more than 1


def _open_unit(unit: Unit) -> float:
    """Uniform on (0, 1), and symmetric about 1/2."""
    return unit() + 2.0**-53


def weibull(unit: Unit, shape: float) -> float:
    if not shape >= 0:
        raise ValueError("rng.weibull needs a >= 0")
    return 0.0 if shape == 0 else math.exp(log(-log(_open_unit(unit))) / shape)


def pareto(unit: Unit, shape: float) -> float:
    """NumPy's, which starts at 0 (Lomax)."""
    if not shape > 0:
        raise ValueError("rng.pareto needs a > 0")
    return math.expm1(exponential(unit, 1.0) / shape)


def triangular(unit: Unit, left: float, mode: float, right: float) -> float:
    if not (left <= mode <= right and 0 < right - left < math.inf):
        raise ValueError("rng.triangular needs left <= mode <= right, in that order, and left < right")
    drawn, width = unit(), float(right - left)
    is_below_mode = drawn * width < mode - left
    distance = math.sqrt(width * (drawn * (mode - left) if is_below_mode else (1 - drawn) * (right - mode)))
    return left + distance if is_below_mode else right - distance


def logistic(unit: Unit, centre: float, scale: float) -> float:
    if not scale >= 0:
        raise ValueError("rng.logistic needs scale >= 0")
    drawn = _open_unit(unit)
    return centre + scale * log(drawn / (1 - drawn))


def laplace(unit: Unit, centre: float, scale: float) -> float:
    if not scale >= 0:
        raise ValueError("rng.laplace needs scale >= 0")
    drawn = _open_unit(unit)
    distance = -scale * log(2 * min(drawn, 1 - drawn))
    return centre - distance if drawn < 0.5 else centre + distance


def gumbel(unit: Unit, mode: float, scale: float) -> float:
    if not scale >= 0:
        raise ValueError("rng.gumbel needs scale >= 0")
    return mode - scale * log(-log(_open_unit(unit)))


def rayleigh(unit: Unit, scale: float) -> float:
    if not scale >= 0:
        raise ValueError("rng.rayleigh needs scale >= 0")
    return scale * math.sqrt(exponential(unit, 2.0))


def chisquare(unit: Unit, degrees: float) -> float:
    if not 0 < degrees < math.inf:
        raise ValueError("rng.chisquare needs df > 0")
    return gamma(unit, degrees / 2, 2.0)


def student(unit: Unit, degrees: float) -> float:
    if not 0 < degrees < math.inf:
        raise ValueError("rng.standard_t needs df > 0")
    square = max(chisquare(unit, degrees), 1e-300)  # which underflows where there are hardly any degrees
    return normal(unit, 0.0, 1.0) * math.sqrt(degrees / square)


def negative_binomial(unit: Unit, successes: float, p: float) -> int:
    """The failures before so many successes."""
    if not (0 < successes < math.inf and 0 < p <= 1):
        raise ValueError("rng.negative_binomial needs n > 0 and 0 < p <= 1")
    return poisson(unit, gamma(unit, successes, (1 - p) / p))


def hypergeometric(unit: Unit, good: int, bad: int, sample: int) -> int:
    """Takes the items one by one, or else those that are left."""
    if not (0 <= good < 1e9 and 0 <= bad < 1e9 and 0 <= sample <= good + bad):
        raise ValueError("rng.hypergeometric needs ngood and nbad from 0 to 1e9, and nsample from 0 to their sum")
    total, count = int(good) + int(bad), 0
    taken = min(int(sample), total - int(sample))
    for gone in range(taken):
        count += integers(unit, 0, total - gone, False) < int(good) - count
    return count if taken == int(sample) else int(good) - count


def multinomial(unit: Unit, n: int, chances: list[float]) -> list[int]:
    """Each count is binomial, given those before it. As in NumPy, the last outcome has all the chance that is left."""
    are_chances = all([0 <= chance <= 1 for chance in chances])  # noqa: C419
    if not (0 <= n <= 1e12 and are_chances and sum(chances[:-1]) <= 1 + _SLACK):
        raise ValueError("rng.multinomial needs n from 0 to 1e12, and pvals from 0 to 1 that sum to 1")
    counts, left, rest = [0] * len(chances), int(n), 1.0
    for outcome in range(len(chances) - 1):
        chance = chances[outcome]
        count = binomial(unit, left, chance / rest if chance < rest else 1.0)
        counts[outcome] = count
        left, rest = left - count, rest - chance
    counts[-1] = left
    return counts


def dirichlet(unit: Unit, shapes: list[float]) -> list[float]:
    """Gamma draws over their sum. They are scaled by their logarithms, as small shapes make them underflow."""
    if not (min(shapes) >= 0 and 0 < sum(shapes) < math.inf):
        raise ValueError("rng.dirichlet needs each alpha >= 0, and one above 0")
    draws, powers = [0.0] * len(shapes), [-math.inf] * len(shapes)
    for place in range(len(shapes)):
        if shapes[place] > 0:
            draws[place], powers[place] = gamma_parts(unit, shapes[place])
    highest, total = max(powers), 0.0
    for place in range(len(shapes)):
        if powers[place] < highest:
            draws[place] *= math.exp(powers[place] - highest)
        total += draws[place]
    return [draw / total for draw in draws]
