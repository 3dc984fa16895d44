"""The loops that play an env: for one episode at a time, and for many side by side. Both give the same `Steps`."""

import bisect
import contextlib
import copy
import functools
import itertools
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from mcdist.core.fingerprint import fingerprint
from mcdist.core.observations import Observation, Observations, join, take
from mcdist.envs.gym_env import GymEnv
from mcdist.errors import McdistError
from mcdist.policies.base import Seen
from mcdist.policies.group import PolicyGroup
from mcdist.problems.gym.acting import GymActing, NumberedActing, StateChances, Steps
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.forms import Sync, VectorForm
from mcdist.problems.gym.masks import mask_of
from mcdist.problems.gym.outputs import InfoReader
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.stream import STREAM, EpisodeSpan, SlotDraws
from mcdist.problems.played import endless

MAX_STEPS = 1_000_000  # in one episode
# Longer blocks than copies usually play. Each ends in calls for few rows, which cost an agent as much as full ones.
AGENT_COST = 8.0


def checksum(batch: Observations) -> str:
    return fingerprint(repr(join(lambda parts: fingerprint(np.asarray(parts[0])), [batch])))


class StepsWanted(NamedTuple):
    """What to keep of the steps, beside their `episode`, `number`, `reward` and `ended`."""

    columns: Set[str]
    reader: InfoReader | None = None  # of the column `outputs`
    episodes: Sequence[int] | None = None  # the steps of any others may be left out


class Player:
    """Plays one episode at a time, in plain Python. NumPy's cost for each step would exceed most envs' own."""

    stream, slots = STREAM, 1
    cost = 2048.0  # of a step, as it sizes shards
    pilot = 4  # episodes that are played first, to measure
    form: type[VectorForm] = Sync
    expects_no_cuts = False  # from a vector form, but for those at the run's limit
    interleaves = has_copies = in_waves = False
    ended = 0  # episodes of the block that it is playing, to show progress

    def __init__(self, env: GymEnv, copies: Copies, max_steps: int | None) -> None:
        self.env, self.copies = env, copies
        self.max_steps = max_steps
        self.limit = max_steps or MAX_STEPS

    def ordinary_envs(self, episodes: int) -> int:
        """How many it needs for so many episodes."""
        return 1

    def play(self, ordinary: SeededEnvs, acting: GymActing, span: EpisodeSpan, wanted: StepsWanted) -> Steps:
        """The steps of the episodes, with at least what is wanted."""
        assert isinstance(acting, NumberedActing)
        env, actions = ordinary.envs[0], acting.actions
        value_of = actions.value_of()
        has_mask, reader = self.env.options.mask, wanted.reader
        keeps_seen = "seen" in wanted.columns
        states: list[StateChances] = []
        observations: list[Observation] = []
        numbers: list[int] = []
        rewards, masks, outputs, stops, ends = [], [], [], [], []
        legal = None
        for episode, (seed, draws) in enumerate(zip(span.env_seeds(), span.draws(), strict=True)):
            ordinary.playing, self.ended = seed, episode
            observation, info = env.reset(seed=seed)
            acting.group.start_episode()
            rng = span.generator(episode) if acting.draws else None
            for draw in itertools.islice(draws, self.limit):
                if keeps_seen:
                    observations.append(copy.deepcopy(observation))
                if has_mask:
                    legal = actions.legal(self.env.mask_layout.flags([mask_of(env, observation, info)]))[0]
                    masks.append(legal)
                state = acting.at(observation, legal, rng)
                number = bisect.bisect_right(state.cumulative, draw)
                observation, reward, ended, stopped, info = env.step(value_of(number))
                states.append(state)
                numbers.append(number)
                rewards.append(reward if type(reward) is float else np.asarray(reward, float).item())
                if reader:
                    outputs.append(reader.of_one(info))
                if ended or stopped:
                    break
            else:
                self._check_limit()
            stops.append(len(numbers))
            ends.append(bool(ended))
        chosen = np.array(numbers, np.uint32)
        is_end = np.zeros(len(numbers), bool)
        is_end[np.array(stops) - 1] = ends
        chances = np.frombuffer(bytearray().join([state.packed for state in states]))
        return {
            "episode": np.repeat(np.arange(span.size, dtype=np.uint32), np.diff(stops, prepend=0)),
            "number": chosen,
            "action": actions.values.take(chosen, axis=0),
            "reward": np.array(rewards),
            "ended": is_end,
            "chances": chances.reshape(len(chosen), -1, len(actions.values)),
            "label": np.array([state.label for state in states], object) if acting.names_states else None,
            "legal": np.array(masks) if has_mask else None,
            "seen": join(np.array, observations) if keeps_seen else None,
            "outputs": np.array(outputs) if reader else None,
        }

    def identity(self) -> list[object]:
        return []

    def give_up_copies(self) -> None:
        """From now on, only the first env plays."""

    def _check_limit(self) -> None:
        """For an episode that has reached it."""
        if self.max_steps is None:
            raise endless(MAX_STEPS)


class _KeptSteps:
    """Gathers what is wanted of the steps that many slots take at once."""

    def __init__(self, wanted: StepsWanted) -> None:
        self.wanted = wanted
        names = ["episode", "number", "reward", "ended", *wanted.columns]
        if wanted.reader:
            names.append("outputs")
        self.pieces: dict[str, list[Observations]] = {name: [] for name in names}

    def add(self, step: Steps) -> None:
        if self.wanted.episodes is not None:
            rows = np.flatnonzero(np.isin(step["episode"], self.wanted.episodes))
            step = {name: take(step[name], rows) for name in self.pieces}
        for name, pieces in self.pieces.items():
            pieces.append(step[name])

    def joined(self) -> Steps:
        return {name: join(np.concatenate, pieces) for name, pieces in self.pieces.items()}


class VectorPlayer(Player):
    """A slot whose episode is over starts the next, and every episode that starts is played to its end.

    Whether an episode counts is thus settled before it starts, so short ones are not favoured.
    Compared policies meet the same luck only if each slot plays one episode between seeds, `in_waves`.
    A batched policy with a reset() needs that too. Each episode keeps its row in the batch if a policy remembers, or
    draws in waves.
    """

    pilot, interleaves = 8, True

    def __init__(
        self, env: GymEnv, copies: Copies, max_steps: int | None, form: type[VectorForm], slots: int, in_waves: bool
    ) -> None:
        super().__init__(env, copies, max_steps)
        self.form, self.slots, self.in_waves = form, slots, in_waves
        self.cost = form.cost
        self.stream = f"{STREAM}, {form.__name__.lower()}/1"
        self.has_copies = form is Sync and slots > 1

    def identity(self) -> list[object]:
        return [self.slots, self.env.options.mask]

    def ordinary_envs(self, episodes: int) -> int:
        return min(self.slots, episodes) if self.form is Sync else 0

    def give_up_copies(self) -> None:
        self.slots, self.has_copies = 1, False

    def play(self, ordinary: SeededEnvs, acting: GymActing, span: EpisodeSpan, wanted: StepsWanted) -> Steps:
        takes_one_observation = isinstance(acting, NumberedActing) and not acting.group.is_batched
        if self.form is Sync and self.slots == 1 and takes_one_observation:
            return super().play(ordinary, acting, span, wanted)
        kept = _KeptSteps(wanted)
        seeds = span.env_seeds()
        started = 0
        with threadpool_limits(1):  # as on an actor: a network's sums may depend on the number of threads
            while started < span.size:
                envs = self.form(self.env, ordinary, self.max_steps, seeds[started : started + self.slots])
                with contextlib.closing(envs):
                    slot_draws = SlotDraws(span, started, min(self.slots, span.size - started))
                    started = self._play_until_idle(acting, envs, slot_draws, seeds, kept)
        return kept.joined()

    def _play_until_idle(
        self, acting: GymActing, envs: VectorForm, slot_draws: SlotDraws, seeds: list[int], kept: _KeptSteps
    ) -> int:
        """Returns how many episodes have started in all."""
        size = playing = len(slot_draws.episode)
        live = np.ones(size, bool)
        group = acting.group
        keeps_rows = group.remembers or (self.in_waves and group.is_batched and group.draws)
        group.start_episode()
        while playing:
            slots = envs.ready(live)
            step = self._act(acting, envs, slots, slot_draws, "label" in kept.wanted.columns, keeps_rows)
            step["reward"], step["ended"], stopped, step["outputs"] = envs.step(
                slots, step["action"], kept.wanted.reader
            )
            step["episode"] = slot_draws.episode[slots]
            kept.add(step)
            over = slot_draws.advance(slots, step["ended"], stopped, self.limit)
            if not len(over):
                continue
            if self.expects_no_cuts:
                self._refuse_own_cuts(slot_draws.age[slots][stopped & ~step["ended"]])
            if slot_draws.age.max() >= self.limit:
                self._check_limit()
            # Where only mcdist cuts episodes, a native form loses their slots, and must soon start afresh.
            room = 0 if self.in_waves or 2 * playing <= size else len(seeds) - slot_draws.started
            again = envs.can_restart(over)[:room]
            if len(again):
                envs.restart(again, seeds[slot_draws.started : slot_draws.started + len(again)])
                slot_draws.restart(again)
                group.start_episode()
            live[over] = False
            live[again] = True
            playing += len(again) - len(over)
            self.ended = slot_draws.started - playing
        return slot_draws.started

    def _refuse_own_cuts(self, lengths: np.ndarray) -> None:
        """`lengths` are those of the episodes that the vector form has just cut."""
        early = lengths[lengths < self.limit]
        if len(early):
            raise McdistError(
                f"The vector form of {self.env.name} cut an episode after {early[0]:,} steps, "
                "as the env itself was not seen to do. It may have a limit of its own. Set env.vector=sync."
            )

    def _act(
        self,
        acting: GymActing,
        envs: VectorForm,
        slots: np.ndarray,
        slot_draws: SlotDraws,
        labelled: bool,
        keeps_rows: bool,
    ) -> Steps:
        shown = slots
        if keeps_rows:  # the rows of episodes that have ended show one that has not
            shown = np.full(len(slot_draws.episode), slots[0])
            shown[slots] = slots
        masks = legal = None
        if self.env.options.mask:
            masks = self.env.mask_layout.flags(envs.masks(shown))
            legal = self.env.numbered.legal(masks) if self.env.numbered else None
        own_rngs = functools.partial(map, slot_draws.generator, shown)
        seen = Seen(envs.show(shown), len(shown), legal, acting.label, slot_draws.rng, own_rngs, masks)
        if keeps_rows:
            seen.starts = slot_draws.age[shown] == 0
        step = acting.act(seen, functools.partial(slot_draws.draw, shown))
        step["seen"] = seen.observations
        if legal is not None:
            step["legal"] = legal
        if labelled:
            step["label"] = np.array(seen.labels, object)
        return take(step, slots) if keeps_rows else step


def choose_player(
    env: GymEnv, copies: Copies, group: PolicyGroup, max_steps: int | None, form: type[VectorForm], paired: bool
) -> Player:
    """The loop that suits these policies. With `paired`, others play the same episodes and are compared with them."""
    if _is_plain(env, group):
        return Player(env, copies, max_steps)
    slots = _count_slots(env, group, form)
    shares_luck_by_row = paired and (form is not Sync or (group.is_batched and group.draws))
    resets_together = group.resets and slots > 1
    player = VectorPlayer(env, copies, max_steps, form, slots, in_waves=shares_luck_by_row or resets_together)
    if group.has_agents and form is Sync and slots > 1:
        player.cost = AGENT_COST
    return player


def _is_plain(env: GymEnv, group: PolicyGroup) -> bool:
    """Whether neither the settings nor the policies ask for more than one observation and its probabilities."""
    return env.options.is_plain and env.numbered is not None and not group.is_batched and not group.draws


def _count_slots(env: GymEnv, group: PolicyGroup, form: type[VectorForm]) -> int:
    is_auto, wanted = env.options.vector == "auto", env.options.num_envs
    if is_auto and wanted and not env.make:
        raise McdistError("num_envs needs copies of this env. Give its name, or allow them with vector=sync.")
    if group.follows_one_episode:
        return 1
    if wanted:
        return wanted
    gains_from_copies = group.is_batched and env.make is not None
    return form.usual if gains_from_copies or not is_auto else 1
