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
from mcdist.policies.base import UNIFORM, Policy
from mcdist.policies.batched import loaded, unmarked
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.group import PolicyGroup
from mcdist.policies.memory import has_reset
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.gym.copies import Copies
from mcdist.problems.gym.doubts import BUILT, SeedDoubts
from mcdist.problems.gym.env import GymEnv, GymTable
from mcdist.problems.gym.players import Player, choose_player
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

    def _refuse_what_it_lacks(self, needs: Needs) -> None:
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

    def _source(self, behavior: Policy, targets: Sequence[Policy | None], limit: int | None, needs: Needs) -> GymSource:
        self._refuse_what_it_lacks(needs)
        env, group = self.env, PolicyGroup([behavior, *filter(None, targets)])
        if env.options.vector != "envpool":
            self.doubts.look_inside(limit, env_seeds(self.settings.seed, 0, 2))

        def player_of(form: type[Slots]) -> Player:
            return choose_player(self.copies, group, limit, form, needs.paired)

        def source_of(player: Player) -> GymSource:
            own = replace(needs, observations=self._keeps_observations(player, behavior))
            source = GymSource(player, self.doubts, behavior, targets, self.settings.seed, own, self.keeps_episodes)
            source.measure()
            return source

        player = player_of(FORMS.get(env.options.vector, Sync))
        if not self._may_try_its_vector_form(player, group, needs):
            return source_of(player)
        native = player_of(Native)
        if is_known_twin(env) or self._shows_the_same_game(source_of(player), native):
            return source_of(native)
        return source_of(player_of(Sync))

    def _keeps_observations(self, player: Player, behavior: Policy) -> bool:
        """Whether saved episodes need them, as their states do not show all that the behavior saw."""
        env = self.env
        if not (self.keeps_episodes and env.has_arrays):
            return False
        states_are_observations = env.discrete and env.state_of is None
        return type(player) is not Player or not states_are_observations or PolicyGroup([behavior]).remembers

    def _may_try_its_vector_form(self, player: Player, group: PolicyGroup, needs: Needs) -> bool:
        options = self.env.options
        if options.vector != "auto" or needs.paired or not group.is_batched:
            return False
        has_all_its_slots = player.slots > 1 or options.num_envs == 1
        return has_all_its_slots and Native.takes_the_same_keywords(self.env, player.max_steps)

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

    def _origin(self, source: GymSource) -> Origin:
        start = int(self.env.action_space.start) if self.env.has_discrete_actions else 0
        actions = [start, start + len(self.env.actions)] if source.needs.observations else None
        return Origin(
            max_steps=source.player.max_steps,
            observed_actions=actions,
            behavior_remembers=PolicyGroup([source.behavior]).remembers,
            seed_doubts=self.doubts.sentences(),
        )

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        behavior, (limit, horizon) = policies.behavior, self.sampling_limit(needs)
        targets = policies.for_source(lambda target: None if target is behavior else target)
        had_chances = policies.have_chances
        source = self._source(behavior, targets, limit, needs)
        caveats = []
        if had_chances and not policies.have_chances:  # its first episodes showed that it draws
            source = self._source(behavior, targets, limit, needs)  # such a policy is played and saved in another way
            caveats.append(DRAWS)
        caveats += source.caveats
        exact = dict.fromkeys(policies.targets, Exact())
        return Sampling(source, exact, self._origin(source), horizon, notes=list(source.notes), caveats=caveats)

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
        group = PolicyGroup([behavior])
        if group.is_batched or group.draws:
            raise McdistError("Control needs a behavior that gives the chances of the actions for one observation.")
        sampling = self.learning(off_policy=True)
        cast(GymSource, sampling.source).kept_behavior = behavior
        return sampling

    def close(self) -> None:
        self.copies.close()
