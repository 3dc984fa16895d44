"""The loops that play an env: for one episode at a time, and for many side by side. Both give the same `Steps`."""

import bisect
import contextlib
import copy
import functools
import itertools
from collections.abc import Set
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mcdist.core.model import fingerprint
from mcdist.core.observations import join, take
from mcdist.errors import McdistError
from mcdist.policies.base import Seen
from mcdist.policies.group import PolicyGroup
from mcdist.problems.gym.acting import Acting, Steps
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.env import GymEnv
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.slots import Slots, Sync, legal_actions, mask_in
from mcdist.problems.gym.stream import STREAM, Luck, Stretch
from mcdist.problems.source import endless

MAX_STEPS = 1_000_000  # in one episode


def checksum(batch: Any) -> str:
    return fingerprint(repr(join(lambda parts: fingerprint(np.asarray(parts[0])), [batch])))


class Player:
    """Plays one episode at a time, in plain Python. NumPy's cost for each step would exceed most envs' own."""

    stream, slots = STREAM, 1
    cost = 2048.0  # of a step, as it sizes shards
    pilot = 4  # episodes that are played first, to measure
    form: type[Slots] = Sync
    expects_no_cuts = False  # from a vector form, but for those at the run's limit
    interleaves = has_copies = in_waves = False

    def __init__(self, copies: Copies, max_steps: int | None) -> None:
        self.copies, self.env, self.max_steps, self.limit = copies, copies.env, max_steps, max_steps or MAX_STEPS

    def ordinary_envs(self, episodes: int) -> int:
        """How many it needs for so many episodes."""
        return 1

    def play(self, ordinary: SeededEnvs, acting: Acting, stretch: Stretch, wanted: Set[str]) -> Steps:
        """Each step's `episode`, `number`, `reward` and `ended`, and at least what else is wanted."""
        env, first_action = ordinary.envs[0], int(self.env.action_space.start)
        has_mask, keeps_seen, actions = self.env.options.mask, "seen" in wanted, len(self.env.actions)
        choices, numbers, rewards, masks, observations, lengths, ends = (list[Any]() for _ in range(7))
        for episode, (seed, draws) in enumerate(zip(stretch.env_seeds(), stretch.draws(), strict=True)):
            observation, info = env.reset(seed=seed)
            acting.group.start_episode()
            rng, legal, earlier = stretch.generator(episode) if acting.draws else None, None, len(numbers)
            for draw in itertools.islice(draws, self.limit):
                if keeps_seen:
                    observations.append(copy.deepcopy(observation))
                if has_mask:
                    masks.append(legal := legal_actions(mask_in(info), (actions,)))
                choice = acting.at(observation, legal, rng)
                number = bisect.bisect_right(choice.cumulative, draw)
                observation, reward, ended, stopped, info = env.step(number + first_action)
                choices.append(choice)
                numbers.append(number)
                rewards.append(reward if type(reward) is float else np.asarray(reward, float).item())
                if ended or stopped:
                    break
            else:
                self._check_limit()
            lengths.append(len(numbers) - earlier)
            ends.append(bool(ended))
        chosen, is_end = np.array(numbers, np.uint32), np.zeros(len(numbers), bool)
        is_end[np.cumsum(lengths) - 1] = ends
        chances = np.frombuffer(bytearray().join([choice.chances for choice in choices]))
        return {
            "episode": np.repeat(np.arange(stretch.size, dtype=np.uint32), lengths),
            "number": chosen,
            "action": chosen + np.int64(first_action),
            "reward": np.array(rewards),
            "ended": is_end,
            "chances": chances.reshape(len(chosen), -1, actions),
            "label": np.array([choice.label for choice in choices], object) if acting.names_states else None,
            "legal": np.array(masks) if has_mask else None,
            "seen": join(np.array, observations) if keeps_seen else None,
        }

    def identity(self) -> list[Any]:
        return []

    def give_up_copies(self) -> None:
        """From now on, only the first env plays."""

    def _check_limit(self) -> None:
        """For an episode that has reached it."""
        if self.max_steps is None:
            raise endless(MAX_STEPS)


class VectorPlayer(Player):
    """A slot whose episode is over starts the next, and every episode that starts is played to its end.

    Whether an episode counts is thus settled before it starts, so short ones are not favoured.
    Compared policies meet the same luck only if each slot plays one episode between seeds, `in_waves`.
    A batched policy that draws then also needs each episode to keep its row, `aligned`. One that remembers needs both.
    """

    pilot, interleaves = 8, True

    def __init__(
        self, copies: Copies, max_steps: int | None, form: type[Slots], slots: int, in_waves: bool, aligned: bool
    ) -> None:
        super().__init__(copies, max_steps)
        self.form, self.slots, self.in_waves, self.aligned = form, slots, in_waves, aligned
        self.cost, self.stream = form.cost, f"{STREAM}, {form.__name__.lower()}/1"
        self.has_copies = form is Sync and slots > 1

    def identity(self) -> list[Any]:
        return [self.slots, self.env.options.mask]

    def ordinary_envs(self, episodes: int) -> int:
        return min(self.slots, episodes) if self.form is Sync else 0

    def give_up_copies(self) -> None:
        self.slots, self.has_copies = 1, False

    def play(self, ordinary: SeededEnvs, acting: Acting, stretch: Stretch, wanted: Set[str]) -> Steps:
        takes_one_observation = self.env.has_discrete_actions and not acting.group.is_batched
        if self.form is Sync and self.slots == 1 and takes_one_observation:
            return super().play(ordinary, acting, stretch, wanted)
        rounds: Steps = {name: [] for name in ("episode", "number", "reward", "ended", *wanted)}
        seeds, started = stretch.env_seeds(), 0
        with threadpool_limits(1):  # as on an actor: a network's sums may depend on the number of threads
            while started < stretch.size:
                envs = self.form(self.env, ordinary, self.max_steps, seeds[started : started + self.slots])
                with contextlib.closing(envs):
                    luck = Luck(stretch, started, min(self.slots, stretch.size - started))
                    started = self._play_until_idle(acting, envs, luck, seeds, rounds)
        return {name: join(np.concatenate, arrays) for name, arrays in rounds.items()}

    def _play_until_idle(self, acting: Acting, envs: Slots, luck: Luck, seeds: list[int], rounds: Steps) -> int:
        """Returns how many episodes have started in all."""
        size = playing = len(luck.episode)
        live = np.ones(size, bool)
        acting.group.start_episode()
        while playing:
            slots = envs.ready(live)
            step = self._act(acting, envs, slots, luck, "label" in rounds)
            step["reward"], step["ended"], stopped = envs.step(slots, step["action"])
            step["episode"] = luck.episode[slots]
            for name, recorded in rounds.items():
                recorded.append(step[name])
            over = luck.advance(slots, step["ended"], stopped, self.limit)
            if not len(over):
                continue
            if self.expects_no_cuts and (early := stopped & ~step["ended"] & (luck.age[slots] < self.limit)).any():
                raise McdistError(
                    f"The vector form of {self.env.name} cut an episode after {luck.age[slots][early][0]:,} steps, "
                    "as the env itself was not seen to do. It may have a limit of its own. Set env.vector=sync."
                )
            if luck.age.max() >= self.limit:
                self._check_limit()
            # Where only mcdist cuts episodes, a native form loses their slots, and must soon start afresh.
            room = 0 if self.in_waves or 2 * playing <= size else len(seeds) - luck.started
            again = envs.can_restart(over)[:room]
            if len(again):
                envs.restart(again, seeds[luck.started : luck.started + len(again)])
                luck.restart(again)
                acting.group.start_episode()
            live[over] = False
            live[again] = True
            playing += len(again) - len(over)
        return luck.started

    def _act(self, acting: Acting, envs: Slots, slots: np.ndarray, luck: Luck, labelled: bool) -> Steps:
        shown = slots
        if self.aligned:  # the rows of episodes that have ended show one that has not
            shown = np.full(len(luck.episode), slots[0])
            shown[slots] = slots
        shape = len(shown), len(self.env.actions)
        legal = legal_actions(envs.masks(shown), shape) if self.env.options.mask else None
        seen = Seen(envs.show(shown), len(shown), legal, acting.label, luck.rng, lambda: map(luck.generator, shown))
        step = acting.act(seen, functools.partial(luck.draw, shown))
        step["seen"] = seen.observations
        if legal is not None:
            step["legal"] = legal
        if labelled:
            step["label"] = np.array(seen.labels, object)
        return take(step, slots) if self.aligned else step


def choose_player(copies: Copies, group: PolicyGroup, max_steps: int | None, form: type[Slots], paired: bool) -> Player:
    """The loop that suits these policies. With `paired`, others play the same episodes and are compared with them."""
    if _is_plain(copies.env, group):
        return Player(copies, max_steps)
    slots = _count_slots(copies.env, group, form)
    draws_by_row = paired and group.is_batched and group.draws
    remembers_by_row = group.remembers and slots > 1
    aligned = draws_by_row or remembers_by_row
    in_waves = aligned or (paired and form is not Sync)
    return VectorPlayer(copies, max_steps, form, slots, in_waves, aligned)


def _is_plain(env: GymEnv, group: PolicyGroup) -> bool:
    """Whether neither the settings nor the policies ask for more than one observation and its probabilities."""
    options = env.options
    if options.vector not in ("auto", "sync") or options.num_envs or options.mask:
        return False
    return env.has_discrete_actions and not group.is_batched and not group.draws


def _count_slots(env: GymEnv, group: PolicyGroup, form: type[Slots]) -> int:
    is_auto, wanted = env.options.vector == "auto", env.options.num_envs
    if is_auto and wanted and not env.make:
        raise McdistError("num_envs needs copies of this env. Give its name, or allow them with vector=sync.")
    if group.follows_one_episode:
        return 1
    if wanted:
        return wanted
    gains_from_copies = group.is_batched and env.make is not None
    return form.usual if gains_from_copies or not is_auto else 1
