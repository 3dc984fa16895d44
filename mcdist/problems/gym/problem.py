"""A Gymnasium env as a problem."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from mcdist.core.model import Process
from mcdist.errors import McdistError
from mcdist.exact.answers import Exact
from mcdist.policies.base import UNIFORM, Policy
from mcdist.policies.batched import loaded
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.gym.env import Copies, GymEnv, GymTable
from mcdist.problems.gym.players import Player, VectorPlayer
from mcdist.problems.gym.slots import FORMS, Native, Sync
from mcdist.problems.gym.source import GymSource
from mcdist.problems.source import Needs
from mcdist.settings.groups import Settings
from mcdist.store.manifest import Origin


def _takes_rng(given: Any) -> bool:
    """A class is not asked, since that would build it once more."""
    given = loaded(given)
    return callable(given) and not inspect.isclass(given) and FunctionPolicy(given, {}).draws


class GymProblem(Problem):
    runs_user_code = True

    def __init__(self, env: GymEnv, settings: Settings) -> None:
        super().__init__(settings.problem)
        self.env, self.name, self.own_limit, self.copies = env, env.name, env.max_steps, Copies(env)
        self.keeps_episodes = settings.output.save is not None or settings.task == "rollouts"

    @classmethod
    def recognise(cls, given: Any, settings: Settings) -> Problem | None:
        if isinstance(given, GymTable) and settings.task != "solve" and any(map(_takes_rng, settings.policies.given())):
            given = given.stepped  # such a policy has no table
        return cls(given, settings) if isinstance(given, GymEnv) else None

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
        player = self._player(policies, needs.paired, limit)
        shown_by_states = type(player) is Player and env.discrete and env.state_of is None
        needs = replace(needs, observations=self.keeps_episodes and env.has_arrays and not shown_by_states)
        source = GymSource(player, behavior, targets, self.settings.seed, needs)
        source.measure()
        return source

    def _player(self, policies: Sequence[Policy], paired: bool, limit: int | None) -> Player:
        env, vector, slots = self.env, self.env.options.vector, self.env.options.num_envs
        batched = any(policy.is_batched for policy in policies)
        is_plain = env.has_discrete_actions and not (batched or env.options.mask or policies[0].draws)
        if is_plain and vector in ("auto", "sync") and not slots:
            return Player(self.copies, limit)
        form = FORMS.get(vector, Sync)
        if vector == "auto" and batched and not paired and Native.is_the_same_game(env, limit):
            form = Native
        elif vector == "auto" and slots and not env.make:
            raise McdistError("num_envs needs copies of this env. Give its name, or allow them with vector=sync.")
        elif vector == "auto" and not (batched and env.make):
            slots = slots or 1
        aligned = paired and batched and policies[0].draws
        in_waves = aligned or (paired and form is not Sync)
        return VectorPlayer(self.copies, limit, form, slots or form.usual, in_waves, aligned)

    def _origin(self, source: GymSource) -> Origin:
        start = int(self.env.action_space.start) if self.env.has_discrete_actions else 0
        actions = [start, start + len(self.env.actions)] if source.needs.observations else None
        return Origin(max_steps=source.player.max_steps, observed_actions=actions)

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        behavior, (limit, horizon) = policies.behavior, self.sampling_limit(needs)
        targets = policies.for_source(lambda target: None if target is behavior else target)
        source = self._source(behavior, targets, limit, needs)
        exact = dict.fromkeys(policies.targets, Exact())
        return Sampling(source, exact, self._origin(source), horizon, notes=list(source.notes))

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
