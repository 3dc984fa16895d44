"""The instances of an env that a run plays on."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from mcdist.core.generators import Generators, Seedable, borrowed, global_generators, seed_each, seedable, watching
from mcdist.core.reach import Route, follow, route_name
from mcdist.envs.gym_env import GymEnv, time_limits, without_bookkeeping
from mcdist.io.usercode import user_code
from mcdist.problems.gym.seeding import SeededEnvs, Seeding
from mcdist.problems.gym.timeouts import TimedEnv, Watchdog

if TYPE_CHECKING:
    from gymnasium import Env

T = TypeVar("T")


class Copies:
    """The instances of an env in one process. Each is made when it is first played."""

    def __init__(self, env: GymEnv, seed: int, timeout: float | None, unreached: Sequence[Route] = ()) -> None:
        self.env, self.seed, self.timeout = env, seed, timeout
        self.seeding = Seeding()
        self.unreached = unreached  # the env's own generators that the seed of reset() leaves alone
        self.drew_when_built = False  # from a global generator
        self._closing = contextlib.ExitStack()
        self._built = 0
        self._played: list[Env] = []
        self._generators: list[Generators] = []

    def __reduce__(self) -> tuple[object, ...]:
        return Copies, (self.env, self.seed, self.timeout, self.unreached)

    def __len__(self) -> int:
        return len(self._played)

    def open(self, count: int, max_steps: int | None) -> list[Env]:
        """So many instances. Where the run has another limit than their own, that is lifted until the run ends."""
        while len(self._played) < count:
            is_given = self.env.given is not None and not self._played
            self._played.append(without_bookkeeping(self.env.given if is_given else self._build()))
            if max_steps != self.env.max_steps:
                self._lift_limits(self._played[-1])
        return self._played[:count]

    def _lift_limits(self, env: Env) -> None:
        for layer in time_limits(env):
            self._closing.callback(setattr, layer, "_max_episode_steps", layer._max_episode_steps)
            layer._max_episode_steps = math.inf

    def _build(self) -> Env:
        """A new instance. What it draws from a global generator follows from the run's seed and its own number."""
        assert self.env.make is not None
        generators = global_generators()
        self._built += 1
        with user_code(f"Making {self.env.name}"):
            if self._built > 2 and not self.drew_when_built:  # watching would take longer than building
                env = self.env.make()
            else:
                with borrowed():
                    seed_each(generators, (self.seed << 20) + self._built)
                    with watching(generators.items()) as moved:
                        env = self.env.make()
                self.drew_when_built |= bool(moved)
        self._closing.callback(env.close)
        return env

    def play(
        self,
        play: Callable[[SeededEnvs], T],
        count: int,
        max_steps: int | None,
        seed: int,
        of_policies: Generators | None = None,
        apart: bool = False,
    ) -> T:
        """Call `play` with so many envs, in which every generator follows from an episode's seed."""
        envs = self.open(count, max_steps)
        with user_code(f"The env {self.env.name}"):
            self._generators += [self._own_generators(env) for env in envs[len(self._generators) :]]
            common = {**global_generators(), **(of_policies or {})}
            with self.timing(envs) as timed:
                with_generators = list(zip(timed, self._generators, strict=False))
                return self.seeding.play(play, with_generators, common, seed, apart or count > 1)

    @contextlib.contextmanager
    def timing(self, envs: list[Env]) -> Iterator[list[Env]]:
        """The envs, which within this may take no longer over an episode than the timeout."""
        if self.timeout is None:
            yield envs
            return
        watchdog = Watchdog(self.timeout)
        with watchdog.watching():
            yield [TimedEnv(env, watchdog) for env in envs]

    def _own_generators(self, env: Env) -> Generators:
        found = {route: _generator_at(env, route) for route in self.unreached}
        if not all(found.values()):  # an env may make one at its first reset
            with borrowed():
                env.reset(seed=self.seed & 0xFFFFFFFF)
            found = {route: _generator_at(env, route) for route in self.unreached}
        return {route_name(route): generator for route, generator in found.items() if generator}

    def close(self) -> None:
        self._played, self._generators = [], []
        with borrowed():
            self._closing.close()


def _generator_at(env: Env, route: Route) -> Seedable | None:
    holder = follow(env, route[:-1])
    if route[-1] != "_np_random" or not hasattr(type(holder), "np_random"):
        return seedable(follow(holder, route[-1:]))

    # Gymnasium makes the generator of an env or a space only when it is first asked for, which most never are.
    def get_state() -> object:
        return holder._np_random and holder.np_random.bit_generator.state

    def set_state(state: object) -> None:
        if state is not None:
            holder.np_random.bit_generator.state = state

    def seed(number: int) -> None:
        set_state(type(holder.np_random.bit_generator)(number).state)

    return Seedable(holder, get_state, set_state, seed)
