"""What an env holds and what its code names: signs of draws that no first episode shows."""

from __future__ import annotations

import collections
import inspect
import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mcdist.core.generators import Seedable, by_name, global_generators, held_generators, seed_each, seedable
from mcdist.core.reach import MOST_ITEMS, Route, follow, named_in, parts, reach
from mcdist.problems.gym.replay import exactly

if TYPE_CHECKING:
    from gymnasium import Env

_CONSTRUCTORS = {"default_rng", "RandomState", "Random"}
_DRAWS = {*_CONSTRUCTORS, "random", "np_random", "sample", "rvs"}
_LABEL = re.compile(r"(.*_)?(id|uid|pid|seed|port|rank)")  # tells instances apart, and is no part of the problem
EnvData = dict[Route, ArrayLike]  # the numbers that an env holds


def _named_in(env: Env, method: str) -> set[str]:
    return named_in(type(env.unwrapped), method)


def is_of_a_space(route: Route) -> bool:
    """Whether the route leads to the generator of a Gymnasium space, and not to the env's own."""
    return route[-1] == "_np_random" and any(key not in ("env", "_np_random") for key in route)


def builds_with_a_generator(env: Env) -> bool:
    """Whether the env may draw while it is built."""
    holds_one = any(seedable(thing) and not is_of_a_space(route) for route, thing in reach(env))
    return holds_one or not _DRAWS.isdisjoint(_named_in(env, "__init__"))


def resets_with_a_passing_generator(env: Env) -> bool:
    """Whether reset() makes a generator that the env does not keep."""
    if _CONSTRUCTORS.isdisjoint(_named_in(env, "reset")):
        return False
    return all(route[-1] == "_np_random" for route in held_generators(env))


def holds_unseedable_generators(env: Env, unreached: Sequence[Route]) -> bool:
    """Whether it holds the system's own, or several in a container that is too long to be looked through."""
    routes = [route for route in unreached if not is_of_a_space(route)]
    below = collections.Counter(route[:depth] for route in routes for depth in range(len(route)))
    holders = [follow(env, route) for route, count in below.items() if count > 1]
    if any(isinstance(holder, dict | list | tuple | np.ndarray) and len(holder) > MOST_ITEMS for holder in holders):
        return True
    return any(issubclass(type(thing), random.SystemRandom) for _, thing in reach(env))


def scramble(held: Mapping[Route, Seedable], seed: int) -> None:
    """Seed every generator that an env could draw from: those that it holds, and the global ones."""
    seed_each(global_generators() | by_name(held), seed)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and abs(float(value)) < 2.0**62


def _own_numbers(thing: object, clocks: Sequence[float]) -> Iterator[tuple[object, float]]:
    """The single numbers that it holds, by key, but for labels and readings of these clocks."""
    for key, value in parts(thing).items():
        if _is_number(value) and not _LABEL.fullmatch(str(key)) and all(abs(value - now) > 60 for now in clocks):
            yield key, value


def data_after_reset(env: Env, seed: int) -> EnvData:
    """The numbers that the env itself holds, but for labels, looks, clock readings, and arrays that may be unfilled."""
    scramble(held_generators(env), 0)
    env.reset(seed=seed)
    data: EnvData = {}
    clocks = time.time(), time.perf_counter()
    fills_arrays = "empty" not in _named_in(env, "__init__")
    for route, thing in reach(env.unwrapped):
        if "__class__" in route or seedable(thing) or inspect.isroutine(thing) or inspect.ismodule(thing):
            continue
        if isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf" and fills_arrays:
            data[route] = thing.copy()
        elif isinstance(thing, set | frozenset):
            data[route] = sum(map(hash, thing)) % (1 << 61)
        data |= {(*route, key): number for key, number in _own_numbers(thing, clocks)}
    looks = _named_in(env, "render") - _named_in(env, "reset") - _named_in(env, "step")
    return {route: value for route, value in data.items() if route[0] not in looks}


def differing(data: EnvData, other: EnvData) -> set[Route]:
    return {route for route in data.keys() & other.keys() if not exactly(data[route], other[route])}
