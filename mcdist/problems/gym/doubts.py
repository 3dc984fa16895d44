"""Finds out whether an env's episodes follow from their seeds, and says in a sentence where they do not."""

import inspect
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from mcdist.core.generators import (
    borrowed,
    by_name,
    global_generators,
    held_generators,
    same_state,
    seed_each,
    seedable,
)
from mcdist.core.reach import Route, parts, reach, route_name
from mcdist.io.usercode import user_code
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.env import old_gym
from mcdist.problems.gym.replay import SHOWN, Episode, exactly, replays
from mcdist.problems.gym.seeding import SeededEnvs

UNREACHED = "The seed of reset() does not reach {env}'s generator {generator}, so mcdist seeded it for each episode."
FIXED = (
    "{env} ignores the seed of reset() for its generator {generator}, which starts each episode in the same state. So "
    "this holds for that one draw, and says nothing of that luck. Pass the seed on, as in super().reset(seed=seed)."
)
UNREPEATABLE = (
    "The seed does not decide the episodes of {env}: it draws from something that the seed does not reach, or carries "
    "something over from one episode to the next. So another run may differ, and policies meet different luck."
)
BUILT = (
    "{env} draws its problem when it is built, and not from the seed of reset(). So this holds for the one problem "
    "that this run drew, and another may differ by more than any interval here. Draw it in reset() to average them."
)
_RANDOM_NAMES = {"random", "default_rng", "RandomState", "Random", "np_random", "sample", "rvs"}


class SeedDoubts:
    """`look_inside` comes before any episode is played, and `replay` after the first few."""

    def __init__(self, copies: Copies) -> None:
        self.copies, self.name = copies, copies.env.name
        self.is_repeatable = True  # and the same in each instance, or else only one may play
        self._found: list[str] = []
        self._has_looked = self._has_replayed = False

    def sentences(self) -> list[str]:
        used = [name for name in map(route_name, self.copies.unreached) if name in self.copies.seeding.used]
        return [*self._found, *(UNREACHED.format(env=self.name, generator=_spoken(name)) for name in used[:1])]

    def find_unrepeatable(self, sentence: str = UNREPEATABLE) -> None:
        if self.is_repeatable:
            self._found.append(sentence.format(env=self.name))
        self.is_repeatable = False

    def look_inside(self, max_steps: int | None, seeds: Sequence[int]) -> None:
        """A rare draw shows in no first episode, so look at what reset() does to each generator that the env holds."""
        if self._has_looked:
            return
        self._has_looked, copies = True, self.copies
        (env,) = copies.open(1, max_steps)
        may_have_drawn = copies.env.given is None and (copies.drew_when_built or _builds_with_a_generator(env))
        with user_code(f"The env {self.name}"), borrowed():
            _check_reset(env, seeds[0], self.name)
            self._sort_generators(env, seeds)
            if not (may_have_drawn and self.is_repeatable):
                return
            data, again = (_data_after_reset(env, seeds[0]) for _ in range(2))
            copies.close()
            rebuilt = _data_after_reset(copies.open(1, max_steps)[0], seeds[0])
        steady = [route for route, value in data.items() if route in again and exactly(value, again[route])]
        if any(route in rebuilt and not exactly(data[route], rebuilt[route]) for route in steady):
            self.find_unrepeatable(BUILT)

    def _sort_generators(self, env: Any, seeds: Sequence[int]) -> None:
        held = held_generators(env)
        with borrowed(held.values()):
            first, again, other = (_after_reset(env, *pair) for pair in ((1, seeds[0]), (2, seeds[0]), (3, seeds[1])))
        unreached = []
        for route in first.keys() & again.keys() & other.keys():
            generator, state = first[route]
            is_global, is_kept = route not in held, generator is again[route][0]
            if same_state(state, again[route][1]):
                if same_state(state, other[route][1]):
                    self._found.append(FIXED.format(env=self.name, generator=_spoken(route_name(route))))
            elif is_kept and not is_global:
                unreached.append(route)
            elif not (is_kept or _is_of_a_space(route)):  # reset() makes it anew, from something other than the seed
                self.find_unrepeatable()
        self._found.sort()
        self.copies.unreached = sorted(unreached, key=route_name)

    def replay(self, episodes: Sequence[Episode], max_steps: int | None) -> None:
        """Episodes that the first env played alone: it must give them again, and so must one that is built anew."""
        if self._has_replayed or not self.is_repeatable:
            return
        self._has_replayed = True
        if not copy_replays(self.copies, 0, episodes, max_steps):
            self.find_unrepeatable()
        elif self.copies.env.given is None:
            if len(self.copies) == 1:
                self.copies.close()  # first, as some envs allow only one at a time
            if not copy_replays(self.copies, max(len(self.copies) - 1, 0), episodes, max_steps):
                self.find_unrepeatable(BUILT)


def copy_replays(copies: Copies, number: int, episodes: Sequence[Episode], max_steps: int | None) -> bool:
    """The second episode in full, and the beginnings of the others. The last goes first, to follow another."""

    def play(seeded: SeededEnvs) -> bool:
        env, order = seeded.envs[number], reversed(list(enumerate(episodes)))
        return all(replays(env, episode, exactly, None if place == 1 else SHOWN) for place, episode in order)

    return copies.play(play, number + 1, max_steps, 0)


def _spoken(name: str) -> str:
    """A generator's name as its user would write it."""
    keys = [key for key in name.split(".") if key != "env" and not key.startswith("__")]
    return ".".join(keys).replace("_np_random", "np_random")


def _is_of_a_space(route: Route) -> bool:
    return route[-1] == "_np_random" and any(key not in ("env", "_np_random") for key in route)


def _check_reset(env: Any, seed: int, name: str) -> None:
    try:
        outcome = env.reset(seed=seed)
    except TypeError:
        takes = inspect.signature(env.unwrapped.reset).parameters
        if "seed" in takes or any(each.kind is each.VAR_KEYWORD for each in takes.values()):
            raise
        raise old_gym(name, "its reset() takes no seed") from None
    if not (isinstance(outcome, tuple | list) and len(outcome) == 2):
        raise old_gym(name, "its reset() does not return an observation and a dict")


def _scramble(env: Any, scramble: int) -> None:
    seed_each(global_generators() | by_name(held_generators(env)), scramble)


def _after_reset(env: Any, scramble: int, seed: int) -> dict[Route, tuple[Any, Any]]:
    """Each generator, and its state, after a reset from states that `scramble` chooses."""
    _scramble(env, scramble)
    env.reset(seed=seed)
    generators = {(name,): one for name, one in global_generators().items()} | held_generators(env)
    return {route: (one.generator, one.get_state()) for route, one in generators.items()}


def _builds_with_a_generator(env: Any) -> bool:
    constructors = [vars(kind).get("__init__") for kind in type(env.unwrapped).__mro__]
    names = (name for each in constructors for name in getattr(getattr(each, "__code__", None), "co_names", ()))
    holds_one = any(seedable(thing) and not _is_of_a_space(route) for route, thing in reach(env))
    return holds_one or not _RANDOM_NAMES.isdisjoint(names)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and abs(float(value)) < 2.0**62


def _data_after_reset(env: Any, seed: int) -> dict[Route, Any]:
    """The numbers that the env itself holds, but for readings of a clock."""
    _scramble(env, 0)
    env.reset(seed=seed)
    data: dict[Route, Any] = {}
    clocks = (time.time(), time.perf_counter(), time.monotonic())
    for route, thing in reach(env.unwrapped):
        if "__class__" in route or type(thing).__module__.startswith(("numpy.random", "random")):
            continue
        if isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf":
            data[route] = thing.copy()
        elif isinstance(thing, set | frozenset):
            data[route] = sum(map(hash, thing)) % (1 << 61)
        elif not inspect.isroutine(thing) and not inspect.ismodule(thing):
            for key, value in parts(thing).items():
                if _is_number(value) and key != "_np_random_seed" and all(abs(value - now) > 60 for now in clocks):
                    data[*route, key] = value
    return data
