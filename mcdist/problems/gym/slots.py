"""Envs that play several episodes side by side, one in each slot."""

from typing import Any

import numpy as np

from mcdist.core.observations import join, take, unstack
from mcdist.errors import McdistError
from mcdist.problems.gym.env import Game

Step = tuple[np.ndarray, np.ndarray, np.ndarray]  # reward, terminated, truncated


class Slots:
    """Making one starts an episode for each seed."""

    usual = 1024  # slots
    cost = 2.0  # of a step, as it sizes shards
    seeds_each_episode = False  # or only the first in each slot
    observations: Any

    def __init__(self, game: Game, max_steps: int | None, seeds: list[int]) -> None:
        raise NotImplementedError

    def ready(self, live: np.ndarray) -> np.ndarray:
        """Those of the live slots that wait for an action: at least one."""
        return np.flatnonzero(live)

    def show(self, slots: np.ndarray) -> Any:
        """A copy of their observations."""
        return take(self.observations, slots)

    def masks(self, slots: np.ndarray) -> Any:
        raise McdistError("EnvPool gives no action masks. Use env.vector=sync.")

    def step(self, slots: np.ndarray, actions: np.ndarray) -> Step:
        raise NotImplementedError

    def can_restart(self, slots: np.ndarray) -> np.ndarray:
        return slots

    def restart(self, slots: np.ndarray, seeds: list[int]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


def _mask(info: Any) -> Any:
    if "action_mask" not in info:
        raise McdistError('env.mask=true needs info["action_mask"] from reset() and step(), and this env gives none.')
    return info["action_mask"]


class Sync(Slots):
    """An ordinary env in each slot. The first is the very one that the user gave."""

    usual, cost, seeds_each_episode = 256, 64.0, True

    def __init__(self, game: Game, max_steps: int | None, seeds: list[int]) -> None:
        self.envs = game.copies(len(seeds), max_steps)
        self.observations, self.infos = [None] * len(seeds), [None] * len(seeds)
        self.restart(np.arange(len(seeds)), seeds)

    def show(self, slots: np.ndarray) -> Any:
        return join(np.array, [self.observations[slot] for slot in slots.tolist()])

    def masks(self, slots: np.ndarray) -> Any:
        return [_mask(self.infos[slot]) for slot in slots.tolist()]

    def step(self, slots: np.ndarray, actions: np.ndarray) -> Step:
        rewards, ends, stops = [], [], []
        for slot, action in zip(slots.tolist(), unstack(actions), strict=True):
            self.observations[slot], reward, ended, stopped, self.infos[slot] = self.envs[slot].step(action)
            rewards.append(reward if type(reward) is float else np.asarray(reward, float).item())
            ends.append(bool(ended))
            stops.append(bool(stopped))
        return np.array(rewards), np.array(ends), np.array(stops)

    def restart(self, slots: np.ndarray, seeds: list[int]) -> None:
        for slot, seed in zip(slots.tolist(), seeds, strict=True):
            self.observations[slot], self.infos[slot] = self.envs[slot].reset(seed=seed)


class Native(Slots):
    """The env's own vector form. It steps every slot at once, and restarts those that it has ended itself."""

    usual = 2048

    def __init__(self, game: Game, max_steps: int | None, seeds: list[int]) -> None:
        self.env, self.has_masks = game.env.registration().native(len(seeds), max_steps), game.env.mask
        mode = self.env.metadata.get("autoreset_mode", "NextStep")
        self.mode = getattr(mode, "value", mode)
        self.observations, self.info = self.env.reset(seed=seeds[0])
        space = self.env.action_space
        space.seed(0)
        self.actions = space.sample()  # a slot that plays no episode of ours repeats its last one
        self.over = np.zeros(len(seeds), bool)

    def ready(self, live: np.ndarray) -> np.ndarray:
        if self.mode != "NextStep":
            return np.flatnonzero(live)
        slots = (live & ~self.over).nonzero()[0]  # the others' next step only resets them
        if len(slots):
            return slots
        self.step(slots, self.actions[slots])
        return np.flatnonzero(live)

    def masks(self, slots: np.ndarray) -> Any:
        return np.asarray(_mask(self.info))[slots]

    def step(self, slots: np.ndarray, actions: np.ndarray) -> Step:
        if self.has_masks:
            self.actions[:] = self.env.single_action_space.start + np.argmax(_mask(self.info), axis=1)
        self.actions[slots] = actions
        self.observations, reward, ended, stopped, self.info = self.env.step(self.actions.copy())
        ended, stopped = np.asarray(ended, bool), np.asarray(stopped, bool)
        self.over, outcome = ended | stopped, (np.asarray(reward)[slots], ended[slots], stopped[slots])
        if self.mode == "Disabled" and self.over.any():
            self._reset_finished()
        return outcome

    def _reset_finished(self) -> None:
        kept = np.array(_mask(self.info)) if self.has_masks else None
        self.observations, self.info = self.env.reset(options={"reset_mask": self.over.copy()})
        if kept is not None:  # a reset tells only of its own slots
            self.info = {"action_mask": np.where(self.over[:, None], _mask(self.info), kept)}

    def can_restart(self, slots: np.ndarray) -> np.ndarray:
        return slots[self.over[slots]]

    def restart(self, slots: np.ndarray, seeds: list[int]) -> None:
        pass

    def close(self) -> None:
        self.env.close()


class Pool(Slots):
    """EnvPool's version of the env. It steps and resets just the slots that it is told to."""

    cost = 4.0

    def __init__(self, game: Game, max_steps: int | None, seeds: list[int]) -> None:
        self.env, observations = game.env.registration().envpool(seeds, max_steps)
        self.observations = take(observations, np.arange(len(seeds)))

    def _keep(self, slots: np.ndarray, observations: Any) -> None:
        join(lambda parts: parts[0].__setitem__(slots, parts[1]), [self.observations, observations])

    def step(self, slots: np.ndarray, actions: np.ndarray) -> Step:
        observations, reward, ended, stopped, _ = self.env.step(actions, slots)
        self._keep(slots, observations)
        return reward.copy(), ended, stopped

    def restart(self, slots: np.ndarray, seeds: list[int]) -> None:
        self._keep(slots, self.env.reset(slots.astype(np.int32))[0])

    def close(self) -> None:
        self.env.close()


FORMS: dict[str, type[Slots]] = {"sync": Sync, "native": Native, "envpool": Pool}
