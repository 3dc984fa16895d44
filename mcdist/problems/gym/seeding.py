"""Seeds, for each episode, the generators that reset(seed=...) does not reach.

Doing so for all would slow every env. So they are watched, and a block in which an unseeded one moved is played again.
The episodes are thus those that seeding all of them would give, whenever a worker finds out.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from mcdist.core.generators import Generators, Seedable, borrowed, seed_each, watching

if TYPE_CHECKING:
    from gymnasium import Env

T = TypeVar("T")


class SeededEnv:
    """An env whose generators are seeded at each reset. It keeps its own place in those that are `swapped`."""

    def __init__(self, env: Env, seeded: Generators, swapped: Sequence[Seedable]) -> None:
        self.env, self.seeded, self.swapped = env, seeded, swapped
        self.step = self._step_in_own_place if swapped else env.step

    def reset(self, seed: int) -> object:
        seed_each(self.seeded, seed)
        outcome = self.env.reset(seed=seed)
        self.states = [generator.get_state() for generator in self.swapped]
        return outcome

    def get_wrapper_attr(self, name: str) -> object:
        return self.env.get_wrapper_attr(name)

    def _step_in_own_place(self, action: object) -> object:
        for generator, state in zip(self.swapped, self.states, strict=True):
            generator.set_state(state)
        outcome = self.env.step(action)
        self.states = [generator.get_state() for generator in self.swapped]
        return outcome


class SeededEnvs:
    """The envs of one block. Where they are kept apart, reset and step them within `resetting` and `stepping`."""

    playing: int | None = None  # the seed of the episode whose env is being called, for a message if that fails

    def __init__(self, envs: list[Env], in_resets: Sequence[Seedable] = (), in_steps: Sequence[Seedable] = ()) -> None:
        self.envs, self._in_resets, self._in_steps = envs, in_resets, in_steps

    def resetting(self) -> AbstractContextManager[None]:
        return borrowed(self._in_resets) if self._in_resets else nullcontext()

    def stepping(self) -> AbstractContextManager[None]:
        return borrowed(self._in_steps) if self._in_steps else nullcontext()


class Seeding:
    """Knows by name which generators have been drawn from so far."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self._used_in_steps: set[str] = set()  # of those that envs share: by a step, or by the policy

    def play(
        self,
        play: Callable[[SeededEnvs], T],
        envs: Sequence[tuple[Env, Generators]],
        common: Generators,
        seed: int,
        apart: bool,
    ) -> T:
        """Call `play` until it draws from no generator that is not seeded.

        Each env comes with its own generators, and may also draw from the `common` ones.
        With `apart`, each episode keeps its own place in a shared generator, and the policy has one that `seed` sets.
        """
        named = [*common.items(), *(pair for _, own in envs for pair in own.items())]
        holders = collections.Counter(id(one.generator) for _, one in named)
        shared = {name: one for name, one in named if name in common or holders[id(one.generator)] > 1}
        distinct = list({(name, id(one.generator)): (name, one) for name, one in named}.values())
        while True:
            in_use = {name: one for name, one in shared.items() if name in self.used}
            unsure = [(name, one) for name, one in in_use.items() if apart and name not in self._used_in_steps]
            with watching(distinct) as moved:
                seed_each(in_use, seed)
                with watching(unsure) as moved_in_steps:
                    played = play(self._seeded(envs, common, in_use if apart else {}))
            if moved <= self.used and not moved_in_steps:
                return played
            self.used |= moved
            self._used_in_steps |= moved_in_steps

    def _seeded(self, envs: Sequence[tuple[Env, Generators]], common: Generators, shared: Generators) -> SeededEnvs:
        if not self.used:
            return SeededEnvs([env for env, _ in envs])
        in_resets = list(shared.values())
        in_steps = [one for name, one in shared.items() if name in self._used_in_steps]
        seeded = [
            SeededEnv(env, {name: one for name, one in {**common, **own}.items() if name in self.used}, in_steps)
            for env, own in envs
        ]
        return SeededEnvs(seeded, in_resets, in_steps)
