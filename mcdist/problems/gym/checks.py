"""Finds out whether an env's episodes follow from their seeds and legal actions, and says where they do not."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mcdist.core.generators import Seedable, borrowed, global_generators, held_generators, same_state
from mcdist.core.reach import Route, route_name
from mcdist.envs.gym_env import old_gym
from mcdist.io.usercode import user_code
from mcdist.problems.gym import contents
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.replay import SHOWN, RecordedEpisode, exactly, nearly, replays
from mcdist.problems.gym.seeding import SeededEnvs

if TYPE_CHECKING:
    from gymnasium import Env

UNREACHED = "The seed of reset() does not reach {env}'s generator {generator}, so mcdist seeded it for each episode."
FIXED = (
    "{env} ignores the seed of reset() for its generator {generator}, which starts each episode in the same state. So "
    "this holds for that one draw, and says nothing of that luck. Pass the seed on, as in super().reset(seed=seed)."
)
UNREPEATABLE = (
    "The seed does not decide the episodes of {env}: it draws from something that the seed does not reach, or carries "
    "something over from one episode to the next. So another run may differ, and policies meet different luck."
)
OUTSIDE = (
    "The policy gives actions outside {space}, and {env} does not clip them, so this is the value of actions that "
    "the space forbids. Clip them in the policy, or wrap the env in ClipAction."
)
BUILT = (
    "{env} draws its problem when it is built, and not from the seed of reset(). So this holds for the one problem "
    "that this run drew, and another may differ by more than any interval here. Draw it in reset() to average them."
)


class SeedChecks:
    """The checks of one env. `look_inside` comes before any episode, and `allow_copies` after the first few."""

    def __init__(self, copies: Copies) -> None:
        self.copies = copies
        self.name = copies.env.name
        self.is_repeatable = True  # and the same in each instance, or else only one may play
        self._found: list[str] = []
        self._seen: set[Route] = set()  # generators
        self._has_looked = self._has_looked_again = self._has_replayed = False

    def sentences(self) -> list[str]:
        """What the checks have found, for the user."""
        used = [name for name in map(route_name, self.copies.unreached) if name in self.copies.seeding.used]
        return [*self._found, *(UNREACHED.format(env=self.name, generator=_spoken(name)) for name in used[:1])]

    def find_unrepeatable(self, sentence: str = UNREPEATABLE) -> None:
        if self.is_repeatable:
            self._found.append(sentence.format(env=self.name))
        self.is_repeatable = False

    def look_inside(self, max_steps: int | None, seeds: Sequence[int]) -> None:
        """Look at what reset() does to each generator that the env holds, as a rare draw shows in no first episode."""
        if self._has_looked:
            return
        self._has_looked = True
        copies = self.copies
        (env,) = copies.open(1, max_steps)
        may_have_drawn = copies.env.given is None and (copies.drew_when_built or contents.builds_with_a_generator(env))
        with user_code(f"The env {self.name}"), borrowed():
            with copies.timing([env]) as (timed,):
                _check_reset(timed, env.unwrapped, seeds[0], self.name)
            copies.unreached = self._unreached(env, seeds)
            if contents.holds_unseedable_generators(env, copies.unreached):
                self.find_unrepeatable()
            if not (may_have_drawn and self.is_repeatable):
                return
            data, again = (contents.data_after_reset(env, seeds[0]) for _ in range(2))
            copies.close()
            rebuilt = contents.data_after_reset(copies.open(1, max_steps)[0], seeds[0])
        if contents.differing(data, rebuilt) - contents.differing(data, again):
            self.find_unrepeatable(BUILT)

    def allow_copies(self, episodes: Sequence[RecordedEpisode], max_steps: int | None, has_copies: bool) -> bool:
        """Test the env's seeding by its first episodes. False if copies played those, and must not play on."""
        self._look_again(max_steps, [episode.seed for episode in episodes])
        self._look_for_a_written_seed(episodes, max_steps)
        if has_copies:
            return self.is_repeatable and _copy_replays(self.copies, 0, episodes, max_steps)
        self._replay(episodes, max_steps)
        return True

    def _look_again(self, max_steps: int | None, seeds: Sequence[int]) -> None:
        """Look for a generator that only a step makes. It cannot be seeded, and each copy may start it alike."""
        if self._has_looked_again:
            return
        self._has_looked_again = True
        (env,) = self.copies.open(1, max_steps)
        if held_generators(env).keys() <= self._seen:
            return
        with user_code(f"The env {self.name}"), borrowed():
            if not all(map(contents.is_of_a_space, self._unreached(env, seeds))):
                self.find_unrepeatable()

    def _unreached(self, env: Env, seeds: Sequence[int]) -> list[Route]:
        """The new generators that the seed of reset() does not reach. Those that it sets amiss are noted."""
        held = held_generators(env)
        with borrowed(held.values()):
            first, again, other = _after_resets(env, held, [seeds[0], seeds[0], seeds[1]])
        unreached = []
        for route in sorted((first.keys() & again.keys() & other.keys()) - self._seen, key=route_name):
            generator, state = first[route]
            is_kept = generator is again[route][0]
            if same_state(state, again[route][1]):
                if same_state(state, other[route][1]):
                    self._found.append(FIXED.format(env=self.name, generator=_spoken(route_name(route))))
            elif is_kept and route in held:
                unreached.append(route)
            elif not (is_kept or contents.is_of_a_space(route)):  # reset() makes it anew, and not from the seed
                self.find_unrepeatable()
        self._seen |= first.keys()
        return unreached

    def _look_for_a_written_seed(self, episodes: Sequence[RecordedEpisode], max_steps: int | None) -> None:
        """Look for an env that makes a generator in reset(), and yet is the same under any seed."""
        (env,) = self.copies.open(1, max_steps)
        if self._found or not contents.resets_with_a_passing_generator(env):
            return
        with user_code(f"The env {self.name}"), borrowed():
            first, *others = (contents.data_after_reset(env, episode.seed) for episode in episodes)
        if any(contents.differing(first, other) for other in others):
            return
        swapped = [replace(episode, seed=episodes[place - 1].seed) for place, episode in enumerate(episodes)]
        if _copy_replays(self.copies, 0, swapped, max_steps):
            self._found.append(FIXED.format(env=self.name, generator="in reset()"))

    def _replay(self, episodes: Sequence[RecordedEpisode], max_steps: int | None) -> None:
        """Check that the first env gives again the episodes that it played alone, and that a new one does too."""
        if self._has_replayed or not self.is_repeatable:
            return
        self._has_replayed = True
        if not _copy_replays(self.copies, 0, episodes, max_steps):
            self.find_unrepeatable()
        elif self.copies.env.given is None:
            if len(self.copies) == 1:
                self.copies.close()  # first, as some envs allow only one at a time
            if not _copy_replays(self.copies, max(len(self.copies) - 1, 0), episodes, max_steps):
                self.find_unrepeatable(BUILT)


def _copy_replays(copies: Copies, number: int, episodes: Sequence[RecordedEpisode], max_steps: int | None) -> bool:
    """Whether this copy gives the second episode again in full, and the beginnings of the others.

    The last goes first, so that each follows another episode than it did.
    """

    def play(seeded: SeededEnvs) -> bool:
        env = seeded.envs[number]
        order = reversed(list(enumerate(episodes)))
        return all(replays(env, episode, exactly, None if place == 1 else SHOWN) for place, episode in order)

    return copies.play(play, number + 1, max_steps, 0)


def heeds_actions_outside(copies: Copies, episodes: Sequence[RecordedEpisode], max_steps: int | None) -> bool:
    """Whether these episodes have actions beyond a Box's bounds, and come out differently once those are clipped."""
    space = copies.env.action_space
    if not hasattr(space, "low"):
        return False
    clipped = []
    for episode in episodes:
        steps = [step._replace(action=np.clip(step.action, space.low, space.high)) for step in episode.steps]
        if any(not exactly(one.action, other.action) for one, other in zip(steps, episode.steps, strict=True)):
            clipped.append(replace(episode, steps=steps))

    def play(seeded: SeededEnvs) -> bool:
        return not all(replays(seeded.envs[0], episode, nearly) for episode in clipped)

    return bool(clipped) and copies.play(play, 1, max_steps, 0)


def _spoken(name: str) -> str:
    """A generator's name as its user would write it."""
    keys = [key for key in name.split(".") if key != "env" and not key.startswith("__")]
    return ".".join(keys).replace("_np_random", "np_random")


def _check_reset(env: Env, unwrapped: Env, seed: int, name: str) -> None:
    try:
        outcome = env.reset(seed=seed)
    except TypeError:
        takes = inspect.signature(unwrapped.reset).parameters
        if "seed" in takes or any(each.kind is each.VAR_KEYWORD for each in takes.values()):
            raise
        raise old_gym(name, "its reset() takes no seed") from None
    if not (isinstance(outcome, tuple | list) and len(outcome) == 2):
        raise old_gym(name, "its reset() does not return an observation and a dict")


def _after_resets(
    env: Env, held: dict[Route, Seedable], seeds: Sequence[int]
) -> Iterator[dict[Route, tuple[object, object]]]:
    """Each generator and its state, after a reset with each seed. Before each, all are put into other states."""
    for scramble, seed in enumerate(seeds, 1):
        contents.scramble(held, scramble)
        env.reset(seed=seed)
        held = held_generators(env)
        generators = {(name,): one for name, one in global_generators().items()} | held
        yield {route: (one.generator, one.get_state()) for route, one in generators.items()}
