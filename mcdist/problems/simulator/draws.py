"""The `rng` that simulators and policies get: NumPy's draws, in plain Python that is compiled with the user's.

Each episode has two xoroshiro128+ generators (Blackman and Vigna, 2021), the env's and the policy's.
Their states are the episode's Philox outputs 0 and 1.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.core.model import TOLERANCE
from mcdist.errors import unknown
from mcdist.policies.reader import SEQUENCES
from mcdist.problems.simulator import distributions
from mcdist.problems.simulator.compiler import values
from mcdist.problems.simulator.compiler.instructions import Word
from mcdist.problems.simulator.compiler.items import set_item
from mcdist.problems.simulator.compiler.numbers import compute
from mcdist.problems.simulator.compiler.uniform import Uniform

STREAM = "xoroshiro128+/1"  # change it whenever a seed would give other episodes
Size = int | tuple[int, ...] | None
_ALL_BITS = 2**64 - 1


class Random:
    """The episode's own random stream. Its methods take the arguments of NumPy's `Generator`."""

    def __init__(self, words: list[Any]) -> None:
        self.words = words

    def unit(self) -> float:
        """Uniform on [0, 1), in steps of 2^-52."""
        a, b = self.words
        output = (a + b) & _ALL_BITS
        b ^= a
        self.words = [_rotate(a, 24) ^ b ^ ((b << 16) & _ALL_BITS), _rotate(b, 37)]
        return float((output >> 12) * 2.0**-52)

    def random(self, size: Size = None) -> Any:
        return self.unit() if size is None else self.uniform(0.0, 1.0, size)

    def integers(self, low: Any, high: Any = None, size: Size = None, dtype: Any = int, endpoint: bool = False) -> Any:
        if high is None:
            low, high = 0, low
        return _draw(distributions.integers, self, size, low, high, endpoint)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        return _draw(distributions.uniform, self, size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return _draw(distributions.normal, self, size, loc, scale)

    def standard_normal(self, size: Size = None) -> Any:
        return self.normal(0.0, 1.0, size)

    def multivariate_normal(self, mean: Any, cov: Any, size: Size = None) -> Any:
        if size is not None:
            return np.array([self.multivariate_normal(mean, cov) for _ in range(np.prod(size))]).reshape(
                *np.ravel(size), -1
            )
        noise = self.normal(size=len(mean))
        return np.array([sum(row * noise) for row in _square_root(cov)]) + np.array(mean)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> Any:
        return _draw(distributions.lognormal, self, size, mean, sigma)

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        return _draw(distributions.exponential, self, size, scale)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> Any:
        return _draw(distributions.gamma, self, size, shape, scale)

    def beta(self, a: Any, b: Any, size: Size = None) -> Any:
        return _draw(distributions.beta, self, size, a, b)

    def poisson(self, lam: Any = 1.0, size: Size = None) -> Any:
        return _draw(distributions.poisson, self, size, lam)

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        return _draw(distributions.binomial, self, size, n, p)

    def geometric(self, p: Any, size: Size = None) -> Any:
        return _draw(distributions.geometric, self, size, p)

    def choice(self, a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Any:
        if size is None:
            return a[_position(self, len(a), p)] if isinstance(a, _OPTIONS) else _position(self, a, p)
        if replace:
            return np.array([self.choice(a, p=p) for _ in range(np.prod(size))]).reshape(size)
        if p is not None:
            raise ValueError("rng.choice takes p only with replace=True")
        return _shuffled(self, a, int(np.prod(size))).reshape(size)

    def permutation(self, x: Any) -> Any:
        return _shuffled(self, x, len(x) if isinstance(x, _OPTIONS) else x)

    def shuffle(self, x: Any) -> None:
        for place, item in enumerate(self.permutation(x)):
            x[place] = item

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "words":
            raise AttributeError(name)
        raise AttributeError(unknown("draw", name, [key for key in vars(Random) if key[0] != "_" and key != "unit"]))


_OPTIONS = (*SEQUENCES, range, str)


def _rotate(word: int, count: int) -> int:
    return ((word << count) | (word >> (64 - count))) & _ALL_BITS


def _draw(distribution: Callable[..., Any], rng: Random, size: Size, *parameters: Any) -> Any:
    """One number, or an array if there is a size or any parameter is one."""
    for parameter in parameters:
        if size is None and isinstance(parameter, SEQUENCES):
            size = np.broadcast_shapes(*[np.shape(each) for each in parameters])
    if size is None:
        return distribution(rng.unit, *map(values.native, parameters))
    columns = [np.broadcast_to(parameter, size).ravel().tolist() for parameter in parameters]
    return np.array([distribution(rng.unit, *row) for row in zip(*columns, strict=True)]).reshape(size)


@values.direct
def _square_root(cov: Any) -> np.ndarray:
    """Cholesky's, where a variable that the others determine gets a column of zeros."""
    rest = np.array(cov, float)
    tiny = 1e-10 * np.sqrt(np.abs(np.outer(rest.diagonal(), rest.diagonal())))
    root = np.zeros_like(rest)
    for k in range(len(rest)):
        if rest[k, k] > tiny[k, k]:
            root[:, k] = rest[:, k] / math.sqrt(rest[k, k])
            rest -= np.outer(root[:, k], root[:, k])
    if not (np.abs(rest) <= 1e5 * tiny).all():
        raise ValueError("rng.multivariate_normal needs a symmetric, positive semi-definite cov")
    return root


def _position(rng: Random, count: int, chances: Any) -> Any:
    if chances is None:
        return distributions.integers(rng.unit, 0, count, False)
    sums = np.cumsum(chances)
    if len(chances) != count or not abs(sums[-1] - 1) <= TOLERANCE or np.min(chances) < 0:
        raise ValueError("rng.choice needs a probability for each option, and they must sum to 1")
    return int(np.searchsorted(sums[:-1], rng.unit() * sums[-1], side="right"))


def _shuffled(rng: Random, options: Any, count: int) -> Any:
    """The first `count` of a random order."""
    order = list(range(len(options) if isinstance(options, _OPTIONS) else options))
    for place in range(count):
        other = distributions.integers(rng.unit, place, len(order), False)
        order[place], order[other] = order[other], order[place]
    return np.array([options[place] for place in order[:count]] if isinstance(options, _OPTIONS) else order[:count])


class VaryingRandom(Random):
    """The same generator in every lane of compiled code. Only the lanes that draw move on."""

    @values.direct
    def unit(self) -> Any:
        a, b = self.words
        output = compute("add", Word, a, b)
        b ^= a
        set_item(self.words, 0, compute("rotate", Word, a, 24) ^ b ^ compute("shl", Word, b, 16))
        set_item(self.words, 1, compute("rotate", Word, b, 37))
        return Uniform(output)
