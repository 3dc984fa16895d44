"""Envs that play several episodes side by side, one in each slot."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mcdist.core.generators import by_name, held_generators, seed_each
from mcdist.core.observations import Observations, join, take, unstack
from mcdist.envs.gym_env import GymEnv
from mcdist.errors import McdistError
from mcdist.problems.gym.masks import mask_of, shown_mask
from mcdist.problems.gym.outputs import Info, InfoReader
from mcdist.problems.gym.seeding import SeededEnvs

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec
    from gymnasium.vector import VectorEnv

NO_LIMIT = (1 << 31) - 2


class StepResults(NamedTuple):
    """What a step led to, by slot."""

    reward: np.ndarray
    ended: np.ndarray
    stopped: np.ndarray
    outputs: np.ndarray | None  # if a reader was given


class VectorForm:
    """Plays an episode in each of its slots. Making one starts an episode for each seed."""

    name: str  # within that of its random stream, which is saved
    usual_slots = 1024
    cost = 2.0  # of a step, as it sizes shards
    env: VectorEnv
    observations: Observations

    def __init__(self, env: GymEnv, ordinary: SeededEnvs, max_steps: int | None, seeds: list[int]) -> None:
        raise NotImplementedError

    def ready(self, live: np.ndarray) -> np.ndarray:
        """The live slots that wait for an action: at least one."""
        return live.nonzero()[0]

    def show(self, slots: np.ndarray) -> Observations:
        """A copy of these slots' observations."""
        return take(self.observations, slots)

    def masks(self, slots: np.ndarray) -> Sequence[object] | np.ndarray:
        raise McdistError("EnvPool gives no action masks. Use env.vector=sync.")

    def step(self, slots: np.ndarray, actions: np.ndarray, reader: InfoReader | None = None) -> StepResults:
        raise NotImplementedError

    def can_restart(self, slots: np.ndarray) -> np.ndarray:
        """Of these slots, whose episodes are over, those that can play another."""
        return slots

    def restart(self, slots: np.ndarray, seeds: list[int]) -> None:
        """Start new episodes in these slots, unless the env does so itself."""

    def close(self) -> None:
        self.env.close()


def _spec(env: GymEnv) -> EnvSpec:
    if env.spec is None:
        raise McdistError(
            f"env.vector={env.options.vector} makes {env.name} anew, so it needs a registered name and no wrappers. "
            "Use env.vector=sync."
        )
    return env.spec


def _keywords_of_vector_form(spec: EnvSpec) -> set[str]:
    return set(inspect.signature(spec.vector_entry_point).parameters)


def is_known_twin(env: GymEnv) -> bool:
    """Whether the env and its vector form are Gymnasium's own CartPole."""
    from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

    if env.spec is None:
        return False
    return env.spec.entry_point is CartPoleEnv and env.spec.vector_entry_point is CartPoleVectorEnv


class Sync(VectorForm):
    """An ordinary env in each slot. The first is the very one that the user gave. Each episode has its own seed."""

    name = "sync"
    usual_slots = 256
    cost = 64.0

    def __init__(self, env: GymEnv, ordinary: SeededEnvs, max_steps: int | None, seeds: list[int]) -> None:
        self.ordinary = ordinary
        self.envs = ordinary.envs
        self.observations = [None] * len(seeds)
        self.infos: list[Info] = [{}] * len(seeds)
        self.seeds = list(seeds)  # by slot
        self.restart(np.arange(len(seeds)), seeds)

    def show(self, slots: np.ndarray) -> Observations:
        return join(np.array, [self.observations[slot] for slot in slots.tolist()])

    def masks(self, slots: np.ndarray) -> Sequence[object] | np.ndarray:
        return [mask_of(self.envs[slot], self.observations[slot], self.infos[slot]) for slot in slots.tolist()]

    def step(self, slots: np.ndarray, actions: np.ndarray, reader: InfoReader | None = None) -> StepResults:
        rewards, ends, stops = [], [], []
        ordinary = self.ordinary
        with ordinary.stepping():
            for slot, action in zip(slots.tolist(), unstack(actions), strict=True):
                ordinary.playing = self.seeds[slot]
                self.observations[slot], reward, ended, stopped, self.infos[slot] = self.envs[slot].step(action)
                rewards.append(reward if type(reward) is float else np.asarray(reward, float).item())
                ends.append(bool(ended))
                stops.append(bool(stopped))
        ordinary.playing = None
        outputs = reader.of_each([self.infos[slot] for slot in slots.tolist()]) if reader else None
        return StepResults(np.array(rewards), np.array(ends), np.array(stops), outputs)

    def restart(self, slots: np.ndarray, seeds: list[int]) -> None:
        with self.ordinary.resetting():
            for slot, seed in zip(slots.tolist(), seeds, strict=True):
                self.ordinary.playing = self.seeds[slot] = seed
                self.observations[slot], self.infos[slot] = self.envs[slot].reset(seed=seed)
        self.ordinary.playing = None

    def close(self) -> None:
        """The copies serve the whole run."""


class Native(VectorForm):
    """The env's own vector form. It steps every slot at once, and restarts those that it has ended itself."""

    name = "native"
    usual_slots = 2048

    def __init__(self, env: GymEnv, ordinary: SeededEnvs, max_steps: int | None, seeds: list[int]) -> None:
        import gymnasium

        spec = _spec(env)
        self.masked = env.with_numbered_actions if env.options.mask else None
        if spec.vector_entry_point is None:
            raise McdistError(f"{spec.id} has no vector form of its own. Use env.vector=sync.")
        has_limit = spec.max_episode_steps or "max_episode_steps" in _keywords_of_vector_form(spec)
        limit = {"max_episode_steps": max_steps or NO_LIMIT} if has_limit else {}
        self.env = gymnasium.make_vec(spec, len(seeds), "vector_entry_point", **env.kwargs, **limit)
        if not is_known_twin(env):  # each block builds it anew, and must not meet the same numbers again
            seed_each(by_name(held_generators(self.env)), seeds[0])
        mode = self.env.metadata.get("autoreset_mode", "NextStep")
        self.mode = getattr(mode, "value", mode)
        self.observations, self.info = self.env.reset(seed=seeds[0])
        space = self.env.action_space
        space.seed(0)
        self.actions = space.sample()  # a slot that plays no episode of ours repeats its last one
        self.over = np.zeros(len(seeds), bool)

    @staticmethod
    def takes_the_same_keywords(env: GymEnv, max_steps: int | None) -> bool:
        """Whether there is a vector form that names each keyword it would be given, and so cannot swallow one."""
        if env.spec is None or env.spec.vector_entry_point is None:
            return False
        needed = {*env.spec.kwargs, *env.kwargs}
        if (max_steps or NO_LIMIT) > (env.spec.max_episode_steps or NO_LIMIT):
            needed.add("max_episode_steps")
        return needed <= _keywords_of_vector_form(env.spec)

    def ready(self, live: np.ndarray) -> np.ndarray:
        if self.mode != "NextStep":
            return live.nonzero()[0]
        slots = (live & ~self.over).nonzero()[0]  # the others' next step only resets them
        if len(slots):
            return slots
        self.step(slots, self.actions[slots])
        return live.nonzero()[0]

    def masks(self, slots: np.ndarray) -> Sequence[object] | np.ndarray:
        return self._all_masks()[slots]

    def _all_masks(self) -> np.ndarray:
        masks = shown_mask(self.observations, self.info)
        if masks is None:
            raise McdistError("The vector form has no action_mask in its info or observation. Use env.vector=sync.")
        return np.asarray(masks)

    def step(self, slots: np.ndarray, actions: np.ndarray, reader: InfoReader | None = None) -> StepResults:
        if self.masked and self.masked.numbered:  # so that idle slots take legal actions too
            legal = self.masked.numbered.legal(self.masked.mask_layout.flags(self._all_masks()))
            self.actions[:] = self.masked.numbered.values[legal.argmax(axis=1)]
        self.actions[slots] = actions
        self.observations, reward, ended, stopped, self.info = self.env.step(self.actions.copy())
        ended, stopped = np.asarray(ended, bool), np.asarray(stopped, bool)
        self.over = ended | stopped
        outputs = reader.of_step(self.info, slots, self.over[slots]) if reader else None
        results = StepResults(np.asarray(reward)[slots], ended[slots], stopped[slots], outputs)
        if self.mode == "Disabled" and self.over.any():
            self._reset_finished()
        return results

    def _reset_finished(self) -> None:
        kept = self._all_masks().copy() if self.masked else None
        self.observations, self.info = self.env.reset(options={"reset_mask": self.over.copy()})
        if kept is not None:  # a reset tells only of its own slots
            self.info = {"action_mask": np.where(self.over[:, None], self._all_masks(), kept)}

    def can_restart(self, slots: np.ndarray) -> np.ndarray:
        return slots[self.over[slots]]


class NativeAlone:
    """The vector form with one slot, as an ordinary env."""

    only = np.zeros(1, int)

    def __init__(self, env: GymEnv, max_steps: int | None) -> None:
        self.env, self.max_steps = env, max_steps
        self.slots: Native | None = None

    def reset(self, seed: int) -> tuple[Observations, None]:
        self.close()
        self.slots = Native(self.env, SeededEnvs([]), self.max_steps, [seed])
        return self.slots.show(self.only), None

    def step(self, action: object) -> tuple[object, ...]:
        assert self.slots is not None
        (reward,), (ended,), (stopped,), _ = self.slots.step(self.only, np.array([action]))
        return self.slots.show(self.only), reward, ended, stopped, None

    def close(self) -> None:
        if self.slots:
            self.slots.close()


class EnvPool(VectorForm):
    """EnvPool's version of the env. It steps and resets just the slots that it is told to."""

    name = "pool"
    cost = 4.0

    def __init__(self, env: GymEnv, ordinary: SeededEnvs, max_steps: int | None, seeds: list[int]) -> None:
        spec = _spec(env)
        try:
            import envpool
        except ImportError:
            raise McdistError("env.vector=envpool needs EnvPool: pip install envpool.") from None
        if not spec.entry_point.__module__.startswith("gymnasium.envs.") or spec.id not in envpool.list_all_envs():
            raise McdistError(f"EnvPool has no version of {spec.id}. Use env.vector=sync.")
        limit = (max_steps or NO_LIMIT) + 1  # mcdist cuts first: EnvPool calls an episode cut even if it ends there
        options = {"num_threads": 1, "max_episode_steps": limit, "env_seed": [seed - (1 << 31) for seed in seeds]}
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the precision of its spaces
            self.env = envpool.make_gymnasium(spec.id, num_envs=len(seeds), **options, **env.kwargs)
            self.observations = take(self.env.reset()[0], np.arange(len(seeds)))

    def _keep(self, slots: np.ndarray, observations: Observations) -> None:
        def put(parts: Sequence[np.ndarray]) -> None:
            kept, new = parts
            kept[slots] = new

        join(put, [self.observations, observations])

    def step(self, slots: np.ndarray, actions: np.ndarray, reader: InfoReader | None = None) -> StepResults:
        observations, reward, ended, stopped, info = self.env.step(actions, slots)
        self._keep(slots, observations)
        outputs = reader.of_slots(info, np.arange(len(slots))) if reader else None
        return StepResults(reward.copy(), ended, stopped, outputs)

    def restart(self, slots: np.ndarray, seeds: list[int]) -> None:
        self._keep(slots, self.env.reset(slots.astype(np.int32))[0])


FORMS: dict[str, type[VectorForm]] = {"sync": Sync, "native": Native, "envpool": EnvPool}
