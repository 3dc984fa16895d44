"""Records an env's episodes, and plays their seeds and actions again: on the same env, a copy, or its vector form."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcdist.core.observations import Observation
from mcdist.envs.gym_env import old_gym
from mcdist.errors import McdistError
from mcdist.problems.gym.seeding import SeededEnvs

if TYPE_CHECKING:
    from gymnasium import Env

SHOWN = 64  # steps of an episode whose observations are compared
Same = Callable[[ArrayLike, ArrayLike], bool]  # whether two arrays of one shape agree


class RecordedStep(NamedTuple):
    action: ArrayLike
    reward: float
    ended: bool
    stopped: bool


@dataclass
class RecordedEpisode:
    """An episode as its env saw it. Of the observations, it has the numbers of the first few."""

    seed: int
    observations: list[list[np.ndarray]]
    steps: list[RecordedStep] = field(default_factory=list)


def _numbers(observation: Observation) -> Iterator[np.ndarray]:
    """A copy of each part of it that is numbers."""
    if isinstance(observation, Mapping | tuple):
        for part in observation.values() if isinstance(observation, Mapping) else observation:
            yield from _numbers(part)
        return
    with contextlib.suppress(ValueError, TypeError, RuntimeError):  # a ragged list, or a tensor on a GPU
        if (array := np.array(observation)).dtype.kind in "biuf":
            yield array.ravel()


class Recorder:
    """An env that notes its episodes, by seed. The policy's draws from a shared generator are kept out of them."""

    def __init__(self, env: Env, seeded: SeededEnvs, episodes: dict[int, RecordedEpisode], name: str) -> None:
        self.env = env
        self.seeded = seeded
        self.episodes = episodes
        self.name = name

    def reset(self, seed: int) -> tuple[object, ...]:
        with self.seeded.resetting():
            outcome = self.env.reset(seed=seed)
        self.episode = self.episodes[seed] = RecordedEpisode(seed, [list(_numbers(outcome[0]))])
        return outcome

    def step(self, action: ArrayLike) -> tuple[object, ...]:
        kept = copy.copy(action)
        with self.seeded.stepping():
            outcome = self.env.step(action)
        if len(outcome) == 4:
            raise old_gym(self.name, "its step() returns four values, not five")
        observation, reward, ended, stopped, _ = outcome
        self.episode.steps.append(RecordedStep(kept, np.asarray(reward, float).item(), bool(ended), bool(stopped)))
        if len(self.episode.observations) <= SHOWN:
            self.episode.observations.append(list(_numbers(observation)))
        return outcome

    def get_wrapper_attr(self, name: str) -> object:
        return self.env.get_wrapper_attr(name)


def recording(seeded: SeededEnvs, episodes: dict[int, RecordedEpisode], name: str) -> SeededEnvs:
    """The same envs, which now note what they play in `episodes`."""
    return SeededEnvs([Recorder(env, seeded, episodes, name) for env in seeded.envs])


def exactly(one: ArrayLike, other: ArrayLike) -> bool:
    return bool(np.array_equal(one, other, equal_nan=True))


def nearly(one: ArrayLike, other: ArrayLike) -> bool:
    """Whether they agree up to the rounding of single precision."""
    return bool(np.allclose(np.asarray(one, float), other, rtol=1e-4, atol=1e-5, equal_nan=True))


def replays(env: Env, episode: RecordedEpisode, same: Same, most: int | None = None, cut_at: int | None = None) -> bool:
    """Whether the env gives the episode's first steps again. At the step `cut_at`, it may or may not say so."""

    def shows(observation: Observation, step: int) -> bool:
        if step >= len(episode.observations):
            return True
        parts = list(_numbers(observation))
        recorded = episode.observations[step]
        return [*map(len, parts)] == [*map(len, recorded)] and all(map(same, parts, recorded))

    if not shows(env.reset(seed=episode.seed)[0], 0):
        return False
    for number, step in enumerate(episode.steps[:most], 1):
        try:
            observation, reward, ended, stopped, _ = env.step(copy.copy(step.action))
        except McdistError:
            raise
        except Exception:  # the action was legal in the recorded episode
            return False
        if bool(ended) != step.ended or not same(np.asarray(reward, float).item(), step.reward):
            return False
        if step.ended or number == cut_at:
            continue
        if bool(stopped) != step.stopped or not (step.stopped or shows(observation, number)):
            return False
    return True
