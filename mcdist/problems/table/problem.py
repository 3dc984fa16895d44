"""A model as a problem."""

from typing import Self

from mcdist.core.model import Model, Process
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.exact.answers import with_discount_cut
from mcdist.exact.discount import discount_horizon
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.env import EnvProblem, is_exploring, start_distribution
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements
from mcdist.problems.table.source import TableSource
from mcdist.settings.checked import Settings
from mcdist.settings.groups import ProblemSettings
from mcdist.store.manifest import Origin

SUMMED_COST = 0.35  # of a step that is not recorded, where a recorded one's is 1


class TableProblem(EnvProblem):
    def __init__(self, model: Model, settings: ProblemSettings) -> None:
        super().__init__(settings)
        self.model = model
        self.name = model.name
        self.own_limit = model.max_steps

    @classmethod
    def recognise(cls, given: object, settings: Settings) -> Problem | None:
        return cls(given, settings.problem) if isinstance(given, Model) else None

    @property
    def space(self) -> Space:
        return self.model.space

    @property
    def process(self) -> Process:
        model = self.model
        start = self.settings.start
        starts = model.starts if start is None else start_distribution(start, model.space, model.playable)
        if starts is None:
            raise McdistError(
                f"Where do episodes of {model.name} start? Give env.starts=FILE, start=STATE or start=uniform."
            )
        return Process(model, starts, self.max_steps, is_exploring(start))

    @property
    def may_loop(self) -> bool:
        return self.model.recurs

    def without_exploring_starts(self) -> Self:
        judged = super().without_exploring_starts()
        has_no_start = judged.settings.start is None and self.model.starts is None
        return judged.changed(start="uniform") if has_no_start else judged

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        space = self.space
        gamma = self.settings.gamma
        behavior = policies.behavior.table(space)
        targets = {name: target.table(space) for name, target in policies.targets.items()}
        process = with_discount_cut(self.process, behavior, targets.values(), gamma, needs.by_visit)
        exact = {name: self.solved(process, target, behavior, needs) for name, target in targets.items()}
        source = TableSource(process, behavior, policies.tables(space), self.settings.seed)
        source.may_sum = not (needs.metrics or needs.warmup)
        source.measure(needs.by_visit)
        if source.may_sum and not (needs.by_visit or needs.states):
            source.cost = SUMMED_COST
        origin = Origin(space, process, behavior, next(iter(targets.values())), process.exploring, process.max_steps)
        horizon = None if process.max_steps == self.max_steps else discount_horizon(gamma)
        return Sampling(source, exact, origin, horizon, is_tabulated=True)

    def learning(self, off_policy: bool) -> Sampling:
        process = self.process
        uniform = self.space.uniform()
        source = TableSource(process, uniform, [uniform if off_policy else None], self.settings.seed, changing=True)
        source.measure(by_visit=True)
        origin = Origin(self.space, process, None, None, process.exploring, self.max_steps)
        return Sampling(source, {}, origin, starts=process.starts)
