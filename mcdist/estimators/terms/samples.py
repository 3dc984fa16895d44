"""The terms of an estimate as arrays, with an exponent apart so that long episodes cannot overflow."""

import math
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.episodes import look_up
from mcdist.kernels.jit import inline
from mcdist.kernels.lanes import load, spread
from mcdist.kernels.scratch import Scratch

MaybeArray = np.ndarray | None  # a kernel is compiled apart for None, which so costs nothing


class Terms(NamedTuple):
    """The terms of an estimate sum(X) / sum(D), as the kernels take them: X = x 2^exponent."""

    x: np.ndarray
    d: np.ndarray | None = None  # None for 1
    exponent: np.ndarray | None = None  # None for 0
    shared: bool = True  # whether the exponent applies to D too

    def unweighted(self) -> "Terms":
        return Terms(self.x, None, self.exponent, False)

    def take(self, index: np.ndarray) -> "Terms":
        d = None if self.d is None else look_up(self.d, index)
        exponent = None if self.exponent is None else look_up(self.exponent, index)
        return Terms(look_up(self.x, index), d, exponent, self.shared)

    def plain(self) -> tuple[np.ndarray, np.ndarray]:
        """Copies of X and D, with NaN for X where they need an exponent."""
        x = self.x.copy() if self.exponent is None else self.x * np.nan
        return x, np.ones(len(x)) if self.d is None else self.d.copy()

    def weights(self) -> np.ndarray:
        """D as plain floats."""
        if self.d is None:
            return np.ones(len(self.x))
        with np.errstate(over="ignore"):
            return self.d.copy() if self.exponent is None else np.ldexp(self.d, self.exponent)


class Samples(NamedTuple):
    """Buffers that a kernel fills with terms: X = x 2^exponent, and d likewise."""

    x: np.ndarray
    d: np.ndarray
    exponent: np.ndarray


def samples(scratch: Scratch, name: str, size: int) -> Samples:
    return Samples(scratch(name + "x", size), scratch(name + "d", size), scratch(name + "k", size, np.int32))


@inline
def power(exponent: float) -> float:
    return 1.0 if exponent == 0 else math.ldexp(1.0, int(exponent))


@inline
def at(values: MaybeArray, i: int | np.uint64, default: float) -> float:
    """values[i], where None stands for an array of the default."""
    return default if values is None else float(values[i])


@inline
def load_or_ones(weights: MaybeArray, i: int) -> Any:
    if weights is None:
        return spread(1.0)
    return load(weights, i)
