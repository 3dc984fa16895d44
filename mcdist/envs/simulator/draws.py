"""The `rng` that simulators and policies get: NumPy's draws, in plain Python that is compiled with the user's.

Each episode has two xoroshiro128+ generators (Blackman and Vigna, 2021), the env's and the policy's.
Their states are the episode's Philox outputs 0 and 1.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import Varying, kind_of
from mcdist.compiler.containers import values
from mcdist.compiler.containers.constants import constant, constant_shape
from mcdist.compiler.functions import growing_methods, replacements
from mcdist.envs.simulator import choices, counts, derived, distributions, named_streams
from mcdist.envs.simulator.named_streams import Name
from mcdist.errors import unknown

STREAM = "xoroshiro128+/2"  # change it whenever a seed would give other episodes
Size = int | tuple[int, ...] | None
Parameter = Any  # a number or an array, or in compiled code what stands for one
Drawn = Any  # a number, or an array where there is a size or a parameter is one
_ALL_BITS = 2**64 - 1
_NUMBERS: Any = (int, float, np.number, np.bool_)


class Random:
    """The episode's own random stream. Its methods take the arguments of NumPy's `Generator`, and give its types."""

    def __init__(self, words: list[Any], family: "Random | None" = None) -> None:
        self.words = words
        self.origin: tuple[Any, ...] = family.origin if family else tuple(words)
        self.named: dict[Name, Random] = family.named if family else {}

    def stream(self, name: Name) -> "Random":
        """The episode's generator of that name. What other streams draw does not move it."""
        name = named_streams.checked_name(name)
        if name not in self.named:
            self.named[name] = type(self)(named_streams.first_words(self.origin, name, named_streams.in_python), self)
        return self.named[name]

    def unit(self) -> float:
        """Uniform on [0, 1), in steps of 2^-52."""
        a, b = self.words
        output = (a + b) & _ALL_BITS
        b ^= a
        self.words = [_rotate(a, 24) ^ b ^ ((b << 16) & _ALL_BITS), _rotate(b, 37)]
        return float((output >> 12) * 2.0**-52)

    def random(self, size: Size = None) -> Drawn:
        return self.unit() if size is None else self.uniform(0.0, 1.0, size)

    def integers(
        self, low: Parameter, high: Parameter = None, size: Size = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Drawn:
        if high is None:
            low, high = 0, low
        to, least, most = _integer_type(dtype)
        if to is not np.int64 and (np.min(low) < least or np.max(high) - (not endpoint) > most):
            raise ValueError("rng.integers needs low and high that its dtype can hold")
        drawn = _draw(distributions.integers, self, size, low, high, bool(endpoint), dtype=int)
        return drawn.astype(to) if isinstance(drawn, np.ndarray) else to(drawn)

    def uniform(self, low: Parameter = 0.0, high: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(distributions.uniform, self, size, low, high)

    def normal(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(distributions.normal, self, size, loc, scale)

    def standard_normal(self, size: Size = None) -> Drawn:
        return self.normal(0.0, 1.0, size)

    def multivariate_normal(self, mean: Parameter, cov: Parameter, size: Size = None) -> Drawn:
        root = _square_root(cov)
        shape = () if size is None else constant_shape(size)
        if np.shape(mean) != (len(root),):
            raise ValueError("rng.multivariate_normal needs a flat mean, and a cov with a row for each of its numbers")
        noises = [self.normal(size=len(root)) for _ in range(math.prod(shape))]
        drawn = np.array([[sum(row * noise) for row in root] for noise in noises]).reshape(*shape, len(root))
        return drawn + np.array(mean, float)

    def lognormal(self, mean: Parameter = 0.0, sigma: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(distributions.lognormal, self, size, mean, sigma)

    def exponential(self, scale: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(distributions.exponential, self, size, scale)

    def gamma(self, shape: Parameter, scale: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(distributions.gamma, self, size, shape, scale)

    def beta(self, a: Parameter, b: Parameter, size: Size = None) -> Drawn:
        return _draw(distributions.beta, self, size, a, b)

    def poisson(self, lam: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(counts.poisson, self, size, lam, dtype=int)

    def binomial(self, n: Parameter, p: Parameter, size: Size = None) -> Drawn:
        return _draw(counts.binomial, self, size, n, p, dtype=int)

    def geometric(self, p: Parameter, size: Size = None) -> Drawn:
        return _draw(distributions.geometric, self, size, p, dtype=int)

    def negative_binomial(self, n: Parameter, p: Parameter, size: Size = None) -> Drawn:
        return _draw(derived.negative_binomial, self, size, n, p, dtype=int)

    def hypergeometric(self, ngood: Parameter, nbad: Parameter, nsample: Parameter, size: Size = None) -> Drawn:
        return _draw(derived.hypergeometric, self, size, ngood, nbad, nsample, dtype=int)

    def weibull(self, a: Parameter, size: Size = None) -> Drawn:
        return _draw(derived.weibull, self, size, a)

    def pareto(self, a: Parameter, size: Size = None) -> Drawn:
        return _draw(derived.pareto, self, size, a)

    def triangular(self, left: Parameter, mode: Parameter, right: Parameter, size: Size = None) -> Drawn:
        return _draw(derived.triangular, self, size, left, mode, right)

    def logistic(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(derived.logistic, self, size, loc, scale)

    def laplace(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(derived.laplace, self, size, loc, scale)

    def gumbel(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(derived.gumbel, self, size, loc, scale)

    def rayleigh(self, scale: Parameter = 1.0, size: Size = None) -> Drawn:
        return _draw(derived.rayleigh, self, size, scale)

    def chisquare(self, df: Parameter, size: Size = None) -> Drawn:
        return _draw(derived.chisquare, self, size, df)

    def standard_t(self, df: Parameter, size: Size = None) -> Drawn:
        return _draw(derived.student, self, size, df)

    def standard_cauchy(self, size: Size = None) -> Drawn:
        return self.standard_t(1.0, size)

    def standard_exponential(self, size: Size = None) -> Drawn:
        return self.exponential(1.0, size)

    def standard_gamma(self, shape: Parameter, size: Size = None) -> Drawn:
        return self.gamma(shape, 1.0, size)

    def multinomial(self, n: Parameter, pvals: Parameter, size: Size = None) -> Drawn:
        outcomes = np.shape(pvals)[-1]
        shape = np.broadcast_shapes(np.shape(n), np.shape(pvals)[:-1]) if size is None else constant_shape(size)
        trials = _spread(n, shape).tolist()
        rows = _spread(pvals, (*shape, outcomes)).reshape(-1, outcomes).tolist()
        drawn = [derived.multinomial(self.unit, count, row) for count, row in zip(trials, rows, strict=True)]
        return np.array(drawn, int).reshape(*shape, outcomes)

    def dirichlet(self, alpha: Parameter, size: Size = None) -> Drawn:
        if len(np.shape(alpha)) != 1:
            raise ValueError("rng.dirichlet needs a flat alpha")
        shape = () if size is None else constant_shape(size)
        alphas = np.array(alpha, float).tolist()
        drawn = [derived.dirichlet(self.unit, alphas) for _ in range(math.prod(shape))]
        return np.array(drawn, float).reshape(*shape, len(alphas))

    def choice(self, a: Parameter, size: Size = None, replace: bool = True, p: Parameter = None) -> Drawn:
        if isinstance(a, _NUMBERS):
            return self._positions(a, size, replace, p)
        options = self._options(a)
        return choices.taken(options, self._positions(len(options), size, replace, p))

    def permutation(self, x: Parameter) -> Drawn:
        if isinstance(x, _NUMBERS):
            return choices.first_of_an_order(self.unit, x, x)
        options = self._options(x)
        return choices.taken(options, choices.first_of_an_order(self.unit, len(options), len(options)))

    def shuffle(self, x: Parameter) -> None:
        order = choices.first_of_an_order(self.unit, len(x), len(x))
        if isinstance(x, np.ndarray):
            x[:] = x[order]
            return
        for place, item in enumerate([x[place] for place in order]):
            x[place] = item

    def _positions(self, count: int, size: Size, replace: bool, chances: Parameter) -> Drawn:
        if size is None:
            return choices.position(self.unit, count, chances)
        shape = constant_shape(size)
        if replace:
            return _many(self, lambda _: choices.position(self.unit, count, chances), shape, int)
        if chances is not None:
            return choices.distinct_positions(self.unit, count, chances, math.prod(shape)).reshape(shape)
        return choices.first_of_an_order(self.unit, count, math.prod(shape)).reshape(shape)

    def _loops_over(self, count: int) -> bool:
        """Whether so many draws are compiled as a loop."""
        return False

    def _options(self, given: Any) -> Any:
        """NumPy chooses among the rows of an array, whatever it is given."""
        return choices.checked_options(np.asarray(given), given)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("words", "origin", "named"):
            raise AttributeError(name)
        raise AttributeError(_instead_of(name))


def _instead_of(name: str) -> str:
    tables = replacements.OF_PYTHON, replacements.OF_NUMPY, replacements.OF_OTHERS
    if advice := [table[name] for table in tables if name in table]:
        return f"rng is a NumPy Generator, which has no {name}. {'. '.join(advice)}."
    if hasattr(np.random.Generator, name):
        return f"rng.{name} has no compiled form. Give the Simulator compile=False, and rng has all of NumPy's draws."
    return str(unknown("draw", name, [key for key in (*dir(np.random.Generator), "stream") if key[0] != "_"]))


def _rotate(word: int, count: int) -> int:
    return ((word << count) | (word >> (64 - count))) & _ALL_BITS


@values.direct
def _integer_type(dtype: Any) -> tuple[Any, int, int]:
    """The type of a single draw, and the least and the most that it can hold."""
    numpys = np.dtype(dtype).type
    least, most = (0, 1) if numpys is np.bool_ else (np.iinfo(numpys).min, np.iinfo(numpys).max)
    return dtype if dtype is int or dtype is bool else numpys, least, most


def _spread(parameter: Parameter, shape: tuple[int, ...]) -> np.ndarray:
    """Flat, with an entry for each draw. It is copied first, as compiled code cannot write to what has such a view."""
    return np.broadcast_to(np.array(parameter), shape or (1,)).ravel()


def _draw(
    distribution: Callable[..., float], rng: Random, size: Size, *parameters: Parameter, dtype: type = float
) -> Drawn:
    """One of Python's numbers, or an array if there is a size or any parameter is one."""
    if size is None and all([isinstance(parameter, _NUMBERS) for parameter in parameters]):  # noqa: C419
        return dtype(distribution(rng.unit, *map(values.native, parameters)))
    if isinstance(size, int | np.integer) and _is_drawn(size, *parameters):
        entry = np.dtype(dtype).type
        return growing_methods.array_of(size, lambda: entry(distribution(rng.unit, *map(values.native, parameters))))
    shape = np.broadcast_shapes(*[np.shape(each) for each in parameters]) if size is None else constant_shape(size)
    columns = [each if isinstance(each, _NUMBERS) else _spread(each, shape) for each in parameters]

    def one(place: int) -> float:
        row = [values.native(each if isinstance(each, _NUMBERS) else each[place]) for each in columns]
        return distribution(rng.unit, *row)

    return dtype(one(0)) if size is None and not shape else _many(rng, one, shape, dtype)


@values.direct
def _is_drawn(size: Size, *parameters: Parameter) -> bool:
    """Whether the size varies in compiled code, and the parameters are numbers."""
    return isinstance(size, Varying) and all(map(kind_of, parameters))


def _many(rng: Random, one: Callable[[int], float], shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array of draws. Compiled, a few are written out, and many are a loop."""
    count = math.prod(shape)
    if not rng._loops_over(count):
        return np.array([one(place) for place in range(count)], dtype).reshape(shape)
    drawn: np.ndarray = np.empty(count, dtype)
    for place in range(count):
        drawn[place] = one(place)
    return drawn.reshape(shape)


@values.direct
def _square_root(cov: Parameter) -> np.ndarray:
    """Cholesky's, where a variable that the others determine gets a column of zeros."""
    rest = np.array(constant(cov), float)
    tiny = 1e-10 * np.sqrt(np.abs(np.outer(rest.diagonal(), rest.diagonal())))
    root = np.zeros_like(rest)
    for k in range(len(rest)):
        if rest[k, k] > tiny[k, k]:
            root[:, k] = rest[:, k] / math.sqrt(rest[k, k])
            rest -= np.outer(root[:, k], root[:, k])
    if not (np.abs(rest) <= 1e5 * tiny).all():
        raise ValueError("rng.multivariate_normal needs a symmetric, positive semi-definite cov")
    return root
