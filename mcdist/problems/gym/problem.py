"""A Gymnasium env as a problem."""

import contextlib
import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from mcdist.core.model import Process
from mcdist.errors import McdistError, UserCodeError
from mcdist.exact.answers import Exact
from mcdist.policies.asking import distinct_parts
from mcdist.policies.base import UNIFORM, Policy
from mcdist.policies.batched import loaded, unmarked
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.memory import has_reset
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.doubts import BUILT, SeedDoubts
from mcdist.problems.gym.env import GymEnv, GymTable
from mcdist.problems.gym.players import Player, VectorPlayer
from mcdist.problems.gym.replay import nearly, replays
from mcdist.problems.gym.seeding import SeededEnvs
from mcdist.problems.gym.slots import FORMS, Native, NativeAlone, Slots, Sync, is_known_twin
from mcdist.problems.gym.source import GymSource
from mcdist.problems.gym.stream import env_seeds
from mcdist.problems.source import Needs
from mcdist.settings.groups import Settings
from mcdist.store.manifest import Origin

DRAWS = "The policy's answers vary at random. If they are not meant to, see to dropout with model.eval()."
SHOWN_STEPS = 4096  # roughly, on which a vector form must agree with its env


def _needs_steps(given: Any) -> bool:
    """Whether a policy is plainly one without a table. A class is not built to find out."""
    given = unmarked(loaded(given))
    return has_reset(given) or (callable(given) and not inspect.isclass(given) and FunctionPolicy(given, {}).draws)


def _table_of(problem: Problem) -> GymTable | None:
    table = getattr(problem, "model", None)
    return table if isinstance(table, GymTable) else None


def doubts_of_table(problem: Problem) -> list[str]:
    table = _table_of(problem)
    return [BUILT.format(env=table.name)] if table and table.is_drawn else []


class GymProblem(Problem):
    runs_user_code = True

    def __init__(self, env: GymEnv, settings: Settings) -> None:
        super().__init__(settings.problem)
        self.env, self.name, self.own_limit = env, env.name, env.max_steps
        self.copies = Copies(env, settings.problem.seed)
        self.doubts = SeedDoubts(self.copies)
        self.keeps_episodes = settings.output.save is not None or settings.task == "rollouts"

    @classmethod
    def recognise(cls, given: Any, settings: Settings) -> Problem | None:
        may_step = isinstance(given, GymTable) and settings.task != "solve" and settings.problem.start is None
        needs_tables = any(name in settings.estimates.estimators for name in ("doubly_robust", "model_based"))
        if may_step and not needs_tables and any(map(_needs_steps, settings.policies.given())):
            given = given.stepped
        return cls(given, settings) if isinstance(given, GymEnv) else None

    @classmethod
    def instead_of(cls, problem: Problem, settings: Settings) -> Problem | None:
        """A toy-text env through its step(), for a policy that turns out to have no table."""
        table = _table_of(problem)
        if table is None or table.stepped is None or settings.task == "solve":
            return None
        stepped = cls(table.stepped, settings)
        stepped.about, stepped.began = problem.about, problem.began
        return stepped

    def yardstick(self) -> tuple[Process, list[str] | None] | None:
        if self.env.yardstick is None:
            return None
        model, labels = self.env.yardstick
        assert model.starts is not None
        return Process(model, model.starts, self.max_steps), labels

    def _source(self, behavior: Policy, targets: Sequence[Policy | None], limit: int | None, needs: Needs) -> GymSource:
        if self.settings.start is not None:
            raise McdistError(
                f"{self.name} runs through its own reset(), which chooses the start. "
                "Leave out start and exploring starts."
            )
        if needs.values != "start" and not self.env.has_states:
            raise McdistError(
                f"The observations of {self.name} are not discrete. For a table of values, or for control, "
                "give env.state_of=module:function."
            )
        if needs.values == "actions" and not self.env.has_discrete_actions:
            raise McdistError(f"The actions of {self.name} are not Discrete, which control and values=actions need.")
        env, policies = self.env, [behavior, *filter(None, targets)]
        if env.options.vector != "envpool":
            self.doubts.look_inside(limit, env_seeds(self.settings.seed, 0, 2))

        def source_of(player: Player) -> GymSource:
            shown_by_states = (
                type(player) is Player and env.discrete and env.state_of is None and not behavior.remembers
            )
            own = replace(needs, observations=self.keeps_episodes and env.has_arrays and not shown_by_states)
            source = GymSource(player, self.doubts, behavior, targets, self.settings.seed, own)
            source.is_kept = self.keeps_episodes
            source.measure()
            return source

        player = self._player(policies, needs.paired, limit, FORMS.get(env.options.vector, Sync))
        is_many = any(policy.is_batched for policy in policies) and (player.slots > 1 or env.options.num_envs == 1)
        if env.options.vector == "auto" and is_many and not needs.paired and Native.takes_the_same_keywords(env, limit):
            native = self._player(policies, False, limit, Native)
            if is_known_twin(env) or self._shows_the_same_game(source_of(player), native):
                return source_of(native)
            player = self._player(policies, False, limit, Sync)
        return source_of(player)

    def _shows_the_same_game(self, ordinary: GymSource, native: Player) -> bool:
        """Whether the vector form, from the same seeds and actions, plays the episodes that the env itself does."""
        if self.doubts.sentences():
            return False
        episodes = ordinary.record(int(np.clip(SHOWN_STEPS / ordinary.length, 4, 256)))
        limit = native.max_steps

        def replay(_: SeededEnvs) -> bool:
            with contextlib.closing(NativeAlone(self.env, limit)) as alone:
                return all(replays(alone, episode, nearly, cut_at=limit) for episode in episodes)

        native.expects_no_cuts = not any(each.steps[-1].stopped and len(each.steps) != limit for each in episodes)
        try:
            return self.copies.play(replay, 0, limit, 0)
        except UserCodeError:
            return False

    def _player(self, policies: Sequence[Policy], paired: bool, limit: int | None, form: type[Slots]) -> Player:
        env, vector, slots = self.env, self.env.options.vector, self.env.options.num_envs
        batched = any(policy.is_batched for policy in policies)
        is_plain = env.has_discrete_actions and not (batched or env.options.mask or policies[0].draws)
        if is_plain and vector in ("auto", "sync") and not slots:
            return Player(self.copies, limit)
        if vector == "auto" and slots and not env.make:
            raise McdistError("num_envs needs copies of this env. Give its name, or allow them with vector=sync.")
        if vector == "auto" and not (batched and env.make):
            slots = slots or 1
        remembering = [part for part in distinct_parts(policies) if part.remembers]
        if not all(part.is_batched for part in remembering):
            slots = 1
        slots = slots or form.usual
        aligned = (paired and batched and policies[0].draws) or (bool(remembering) and slots > 1)
        in_waves = aligned or (paired and form is not Sync)
        return VectorPlayer(self.copies, limit, form, slots, in_waves, aligned)

    def _origin(self, source: GymSource) -> Origin:
        start = int(self.env.action_space.start) if self.env.has_discrete_actions else 0
        actions = [start, start + len(self.env.actions)] if source.needs.observations else None
        return Origin(
            max_steps=source.player.max_steps,
            observed_actions=actions,
            behavior_remembers=source.acting.policies[0].remembers,
            seed_doubts=self.doubts.sentences(),
        )

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        behavior, (limit, horizon) = policies.behavior, self.sampling_limit(needs)
        targets = policies.for_source(lambda target: None if target is behavior else target)
        drew, source = behavior.draws, self._source(behavior, targets, limit, needs)
        caveats = []
        if (
            behavior.draws and not drew
        ):  # as its first episodes showed. Such a policy is played and saved in another way
            source = self._source(behavior, targets, limit, needs)
            caveats.append(DRAWS)
        exact = dict.fromkeys(policies.targets, Exact())
        return Sampling(
            source, exact, self._origin(source), horizon, notes=list(source.notes), caveats=[*caveats, *source.caveats]
        )

    def learning(self, off_policy: bool) -> Sampling:
        options = self.env.options
        if options.mask or options.num_envs or options.vector not in ("auto", "sync"):
            raise McdistError(
                "Control plays one episode at a time, with no mask. Leave out env.vector, num_envs and mask."
            )
        needs = Needs(values="actions", by_visit=True, states=True)
        source = self._source(UNIFORM, [UNIFORM if off_policy else None], self.max_steps, needs)
        return Sampling(source, {}, self._origin(source))

    def learning_from(self, behavior: Policy) -> Sampling:
        if behavior.is_batched or behavior.draws:
            raise McdistError("Control needs a behavior that gives the chances of the actions for one observation.")
        sampling = self.learning(off_policy=True)
        cast(GymSource, sampling.source).kept_behavior = behavior
        return sampling

    def close(self) -> None:
        self.copies.close()
