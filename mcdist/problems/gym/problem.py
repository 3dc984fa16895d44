"""A Gymnasium env as a problem."""

from collections.abc import Sequence
from typing import Any

from mcdist.core.model import Process
from mcdist.errors import McdistError
from mcdist.exact.answers import Exact
from mcdist.policies.base import UNIFORM, Policy
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.gym.env import Game, GymEnv
from mcdist.problems.gym.source import GymSource
from mcdist.problems.source import Needs
from mcdist.settings.groups import ProblemSettings, Settings
from mcdist.store.manifest import Origin


class GymProblem(Problem):
    runs_user_code = True

    def __init__(self, env: GymEnv, settings: ProblemSettings) -> None:
        super().__init__(settings)
        self.env, self.name, self.own_limit, self.game = env, env.name, env.max_steps, Game(env)

    @classmethod
    def recognise(cls, given: Any, settings: Settings) -> Problem | None:
        return cls(given, settings.problem) if isinstance(given, GymEnv) else None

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
        source = GymSource(self.game, behavior, targets, self.settings.seed, limit, needs)
        source.measure(needs.by_visit)
        return source

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        behavior, (limit, horizon) = policies.behavior, self.sampling_limit(needs)
        targets = policies.for_source(lambda target: None if target is behavior else target)
        source = self._source(behavior, targets, limit, needs)
        return Sampling(source, dict.fromkeys(policies.targets, Exact()), Origin(max_steps=limit), horizon)

    def learning(self, off_policy: bool) -> Sampling:
        needs = Needs(values="actions", by_visit=True, states=True)
        source = self._source(UNIFORM, [UNIFORM if off_policy else None], self.max_steps, needs)
        return Sampling(source, {}, Origin(max_steps=self.max_steps))

    def close(self) -> None:
        self.game.close()
