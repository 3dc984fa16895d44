"""Poisson and binomial draws. Each inverts one uniform number, so it never falls as the mean, n or p rises.

Two scenarios that differ in a parameter therefore draw nearly the same counts, and stay in step for later draws.
"""

import math
from collections.abc import Callable

from mcdist.compiler.containers.values import direct, known_within, varies
from mcdist.envs.simulator.distributions import Unit, log, polynomial

SMALL_MEAN = 30  # below this, counting up from 0 is faster
NEGLIGIBLE = 1e-25
WIDE = 1000  # from this standard deviation on, the expansion's chances of "at most k" are right to 1e-9

# Chebyshev's interpolation of the function in `normal_quantile`, as the factors of 1, z, z^2 and so on.
_QUANTILE = (
    3.99205754121, -3.41227756523, 0.564052519099, -0.261690986774, 0.184697689257, 0.223361675014, 0.217994449609,
    -0.0130772660585, -0.251865910392, -0.244845286258, 0.0271719911913, 0.268907519644, 0.197950851787,
    -0.109652022768, -0.247018543278, -0.0354260270545, 0.157576215464, 0.065874863603, -0.0578487643704,
    -0.0318804012319, 0.0108666187289, 0.00578418001225, -0.000646198290509,
)  # fmt: skip


def poisson(unit: Unit, mean: float) -> int:
    if not 0 <= mean <= 1e12:
        raise ValueError("rng.poisson needs lam from 0 to 1e12")
    drawn = unit()
    if mean >= SMALL_MEAN:
        return _large_count(drawn, mean, 0.0, math.inf, lambda k: mean)
    return _count_up(drawn, mean, math.exp(-mean), lambda k: mean * (1 / k))


def binomial(unit: Unit, n: int, p: float) -> int:
    if not (0 <= n <= 1e12 and n == int(n) and 0 <= p <= 1):
        raise ValueError("rng.binomial needs a whole n from 0 to 1e12, and p from 0 to 1")
    drawn, rarer = unit(), min(p, 1 - p)
    if p > 0.5:  # the failures are counted, which must fall as the number drawn rises
        drawn = 1 - 2.0**-52 - drawn
    odds = rarer / (1 - rarer)
    if n * rarer >= SMALL_MEAN:
        count = _large_count(drawn, n * rarer, rarer, n, lambda k: odds * (n + 1 - k))
    else:
        none = math.exp(n * math.log1p(-rarer))
        count = min(_count_up(drawn, n * rarer, none, lambda k: odds * (n + 1 - k) * (1 / k)), int(n))
    return count if p <= 0.5 else int(n) - count


@direct
def _usual_count(mean: float) -> int:
    return 8 if varies(mean) else int(mean + 3.5 * math.sqrt(mean)) + 1


def _count_up(drawn: float, mean: float, chance: float, growth: Callable[[float], float]) -> int:
    """Inversion. `chance` is that of 0, and growth(k) is the chance of k over that of k - 1."""
    count, total = 0, chance
    for k in range(1, _usual_count(mean) + 1):  # the same as the loop below, but with no branch to mispredict
        count += drawn >= total
        chance *= growth(k)
        total += chance
    while drawn >= total and chance > NEGLIGIBLE:
        count += 1
        chance *= growth(count)
        total += chance
    return known_within(count, 0, 10 * SMALL_MEAN - 1)  # where any chance is negligible


def normal_quantile(chance: float) -> float:
    """Within 3e-9, for a chance from 2^-53 to 1 - 2^-53."""
    depth = -log(4 * chance * (1 - chance))
    return (2 * chance - 1) * polynomial(_QUANTILE, 23.5 / (3 + math.sqrt(5 + depth)) - 3.49)


def _large_count(drawn: float, mean: float, p: float, most: float, rise: Callable[[float], float]) -> int:
    """A loop of one round, which compiled code skips where no lane has a large mean. It cannot skip over loops."""
    while True:
        count = _expanded(drawn, mean, p, most, rise)
        if count >= 0:
            return known_within(count, 0, 2**41 - 1)


def _expanded(drawn: float, mean: float, p: float, most: float, rise: Callable[[float], float]) -> int:
    """Cornish and Fisher's expansion of a binomial quantile, with Sheppard's correction. For Poisson's law p is 0.

    Its whole part is the draw, unless it lies within its own error of a whole number. rise(k) / k is the chance of k
    over that of k - 1.
    """
    drawn += 2.0**-53
    w, skew, pq = normal_quantile(drawn), 1 - 2 * p, p * (1 - p)
    deviation, square = math.sqrt(mean * (1 - p)), w * w
    inverse = 1 / deviation
    third = w * (14 * pq - 2 - (1 + 2 * pq) * square) * (1 / 72)
    fourth = skew * (1 + pq / 2) * ((3 * square + 7) * square - 16) * (1 / 810)
    quantile = mean + 0.5 + deviation * w + skew * (square - 1) * (1 / 6) + inverse * (third + inverse * fourth)
    reach = (2 + square) * inverse
    error = 0.001 * reach * reach * reach + 5e-9 * deviation
    count = int(min(max(quantile, 0.0), most))
    if deviation < WIDE and not error < quantile - count < 1 - error:
        return _searched(drawn, count, rise)
    return count


def _searched(drawn: float, start: int, rise: Callable[[float], float]) -> int:
    """Inversion by adding up chances, all as multiples of that of `start`."""
    below = above = 0.0
    lower = upper = 1.0
    steps = 0
    while lower + upper > 1e-18 * (1 + below + above):
        down = max(start - steps, 0)
        steps += 1
        lower *= down / rise(down)
        upper *= max(rise(start + steps), 0.0) / (start + steps)
        below, above = below + lower, above + upper
    is_lower = drawn < 0.5  # each tail is measured from its own end, where it has all its digits
    total = below + 1 + above
    excess = drawn * total - below if is_lower else above + 1 - (1 - drawn) * total  # over the chance below `count`
    count, chance = start, 1.0
    while excess < 0 and count > 0:
        chance *= count / rise(count)
        count, excess = count - 1, excess + chance
    while excess >= chance and rise(count + 1) > 0 and chance > NEGLIGIBLE:
        count, excess = count + 1, excess - chance
        chance *= rise(count) / count
    return count
