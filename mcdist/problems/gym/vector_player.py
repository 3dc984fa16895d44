"""The loop that plays many episodes of an env side by side, and the choice between it and the plain one."""

import contextlib
import functools

import numpy as np

from mcdist.core.observations import Observations, join, take
from mcdist.core.thread_pools import one_thread
from mcdist.envs.gym_env import GymEnv
from mcdist.errors import McdistError
from mcdist.policies.base import Seen
from mcdist.policies.group import PolicyGroup
from mcdist.problems.gym.acting import GymActing, NumberedActing, StepArrays
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.forms import Sync, VectorForm
from mcdist.problems.gym.players import Player, StepsWanted
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.stream import STREAM, EpisodeSpan, SlotDraws

# Longer blocks than copies usually play. Each ends in calls for few rows, which cost an agent as much as full ones.
AGENT_COST = 8.0


class _KeptSteps:
    """Gathers what is wanted of the steps that many slots take at once."""

    def __init__(self, wanted: StepsWanted) -> None:
        self.wanted = wanted
        names = ["episode", "number", "reward", "ended", *wanted.columns]
        if wanted.reader:
            names.append("outputs")
        self.pieces: dict[str, list[Observations]] = {name: [] for name in names}

    def add(self, step: StepArrays) -> None:
        if self.wanted.episodes is not None:
            rows = np.flatnonzero(np.isin(step["episode"], self.wanted.episodes))
            step = {name: take(step[name], rows) for name in self.pieces}
        for name, pieces in self.pieces.items():
            pieces.append(step[name])

    def joined(self) -> StepArrays:
        return {name: join(np.concatenate, pieces) for name, pieces in self.pieces.items()}


class VectorPlayer(Player):
    """Plays an episode in each slot. One that is over makes way for the next, and all are played to their ends.

    Whether an episode counts is thus settled before it starts, so short ones are not favoured.
    Compared policies meet the same luck only if each slot plays one episode between seeds, `in_waves`.
    A batched policy with a reset() needs that too. Each episode keeps its row in the batch if a policy remembers, or
    draws in waves.
    """

    pilot = 8
    interleaves = True

    def __init__(
        self, env: GymEnv, copies: Copies, max_steps: int | None, form: type[VectorForm], slots: int, in_waves: bool
    ) -> None:
        super().__init__(env, copies, max_steps)
        self.form, self.slots, self.in_waves = form, slots, in_waves
        self.cost = form.cost
        self.stream = f"{STREAM}, {form.name}/1"
        self.has_copies = form is Sync and slots > 1

    def identity(self) -> list[object]:
        return [self.slots, self.env.options.mask]

    def ordinary_envs(self, episodes: int) -> int:
        return min(self.slots, episodes) if self.form is Sync else 0

    def give_up_copies(self) -> None:
        self.slots = 1
        self.has_copies = False

    def play(self, ordinary: SeededEnvs, acting: GymActing, span: EpisodeSpan, wanted: StepsWanted) -> StepArrays:
        takes_one_observation = isinstance(acting, NumberedActing) and not acting.group.is_batched
        if self.form is Sync and self.slots == 1 and takes_one_observation:
            return super().play(ordinary, acting, span, wanted)
        kept = _KeptSteps(wanted)
        seeds = span.env_seeds()
        started = 0
        with one_thread():  # as on an actor: a network's sums may depend on the number of threads
            while started < span.size:
                envs = self.form(self.env, ordinary, self.max_steps, seeds[started : started + self.slots])
                with contextlib.closing(envs):
                    slot_draws = SlotDraws(span, started, min(self.slots, span.size - started))
                    started = self._play_until_idle(acting, envs, slot_draws, seeds, kept)
        return kept.joined()

    def _play_until_idle(
        self, acting: GymActing, envs: VectorForm, slot_draws: SlotDraws, seeds: list[int], kept: _KeptSteps
    ) -> int:
        """Play until no slot has an episode. Returns how many episodes have started in all."""
        size = playing = len(slot_draws.episode)
        live = np.ones(size, bool)
        group = acting.group
        keeps_rows = group.remembers or (self.in_waves and group.is_batched and group.draws)
        group.start_episode()
        while playing:
            slots = envs.ready(live)
            step = self._act(acting, envs, slots, slot_draws, "label" in kept.wanted.columns, keeps_rows)
            reward, ended, stopped, outputs = envs.step(slots, step["action"], kept.wanted.reader)
            step.update(episode=slot_draws.episode[slots], reward=reward, ended=ended, outputs=outputs)
            kept.add(step)
            over = slot_draws.advance(slots, ended, stopped, self.limit)
            if not len(over):
                continue
            if self.expects_no_cuts:
                self._refuse_own_cuts(slot_draws.age[slots][stopped & ~ended])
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
        """Refuse a vector form that has just cut episodes of these lengths, if that is before the run's limit."""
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
    ) -> StepArrays:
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
    is_auto = env.options.vector == "auto"
    wanted = env.options.num_envs
    if is_auto and wanted and not env.make:
        raise McdistError("num_envs needs copies of this env. Give its name, or allow them with vector=sync.")
    if group.follows_one_episode:
        return 1
    if wanted:
        return wanted
    gains_from_copies = group.is_batched and env.make is not None
    return form.usual_slots if gains_from_copies or not is_auto else 1
