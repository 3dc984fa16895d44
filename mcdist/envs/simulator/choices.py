"""Draws among options, for `rng.choice`, `rng.permutation` and `rng.shuffle`."""

from typing import Any

import numpy as np

from mcdist.compiler.functions.arrays import rank
from mcdist.core.space import TOLERANCE
from mcdist.envs.simulator import distributions
from mcdist.envs.simulator.distributions import Unit


def position(unit: Unit, count: int, chances: Any) -> int:
    """One below `count`, by its chance, or evenly if `chances` is None."""
    if chances is None:
        return distributions.integers(unit, 0, count, False)
    return _by_sums(unit, _checked_sums(count, np.asarray(chances)))


def _checked_sums(count: int, chances: np.ndarray) -> np.ndarray:
    sums = np.cumsum(chances)
    if np.shape(chances) != (count,) or not abs(sums[-1] - 1) <= TOLERANCE or np.min(chances) < 0:
        raise ValueError("rng.choice needs a probability for each option, and they must sum to 1")
    return sums


def _by_sums(unit: Unit, sums: np.ndarray) -> int:
    return int(rank(sums[:-1], unit() * sums[-1], "right"))


def distinct_positions(unit: Unit, count: int, chances: Any, wanted: int) -> np.ndarray:
    """Each is drawn by the chances of those that are left."""
    left, drawn = np.array(chances, float), np.zeros(wanted, int)
    _checked_sums(count, left)
    if np.count_nonzero(left) < wanted:
        raise ValueError("rng.choice needs at least `size` options whose p is above 0, as replace is False")
    for place in range(wanted):
        position = _by_sums(unit, np.cumsum(left))
        drawn[place], left[position] = position, 0.0
    return drawn


def first_of_an_order(unit: Unit, length: int, count: int) -> np.ndarray:
    """The first positions of a random permutation, by Fisher and Yates's method."""
    order = list(range(length))
    for place in range(count):
        other = distributions.integers(unit, place, length, False)
        order[place], order[other] = order[other], order[place]
    return np.array(order[:count], int)


def checked_options(options: Any, given: Any) -> Any:
    """An array of text would hold "0" for 0, and part of an enum's name for its member."""
    if options.dtype.kind == "U" and not isinstance(given, np.ndarray) and (options != np.array(given, object)).any():
        raise ValueError("rng would turn these options into text, as NumPy does. Write items[rng.choice(len(items))]")
    return options


def taken(options: Any, positions: Any) -> Any:
    """Never a view, through which the options could be changed."""
    if isinstance(positions, np.ndarray):
        return np.asarray(options[positions])
    taken = options[positions]
    return taken.copy() if isinstance(options, np.ndarray) and options.ndim > 1 else taken
