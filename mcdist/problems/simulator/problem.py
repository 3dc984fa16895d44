"""A simulator as a problem."""

from typing import Any

import numpy as np

from mcdist.core.model import Space
from mcdist.exact.answers import Exact
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem, Sampling, is_exploring, start_distribution
from mcdist.problems.simulator.rules import Simulator
from mcdist.problems.simulator.source import SimulatedSource
from mcdist.problems.source import Needs
from mcdist.settings.groups import ProblemSettings, Settings
from mcdist.store.manifest import Origin


class SimulatorProblem(Problem):
    runs_user_code = True

    def __init__(self, simulator: Simulator, settings: ProblemSettings) -> None:
        super().__init__(settings)
        self.simulator, self.name, self.own_limit = simulator, simulator.name, simulator.max_steps

    @classmethod
    def recognise(cls, given: Any, settings: Settings) -> Problem | None:
        return cls(given, settings.problem) if isinstance(given, Simulator) else None

    @property
    def space(self) -> Space:
        return self.simulator.space

    def _starts(self) -> np.ndarray | None:
        start, space = self.settings.start, self.space
        return None if start is None else start_distribution(start, space, np.asarray(space.available.any(axis=1)))

    def sampling(self, policies: Policies, needs: Needs) -> Sampling:
        space, exploring, (limit, horizon) = self.space, is_exploring(self.settings.start), self.sampling_limit(needs)
        behavior, targets = policies.behavior.table(space), policies.tables(space)
        source = SimulatedSource(
            self.simulator,
            behavior,
            targets,
            self.settings.seed,
            self._starts(),
            exploring,
            limit,
            needs.cover_everywhere,
            gamma=self.settings.gamma,
        )
        source.measure(needs.by_visit)
        origin = Origin(space, None, behavior, targets[0], exploring, limit)
        return Sampling(source, dict.fromkeys(policies.targets, Exact()), origin, horizon)

    def learning(self, off_policy: bool) -> Sampling:
        uniform, exploring = self.space.uniform(), is_exploring(self.settings.start)
        targets = [uniform if off_policy else None]
        source = SimulatedSource(
            self.simulator, uniform, targets, self.settings.seed, self._starts(), exploring, self.max_steps, False, True
        )
        source.measure(by_visit=True)
        return Sampling(source, {}, Origin(self.space, max_steps=self.max_steps), starts=self._starts())
