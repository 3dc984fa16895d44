"""A simulator as a problem."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mcdist.core.coverage import TableCoverage
from mcdist.core.metrics import Aggregate, Metric, aggregates_of
from mcdist.core.space import Space
from mcdist.envs.simulator.rules import Simulator
from mcdist.errors import McdistError, unknown
from mcdist.exact.answers import Exact
from mcdist.policies.base import Policy
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.env import EnvProblem, is_exploring, start_distribution
from mcdist.problems.pairs import PairPolicies, off_policy
from mcdist.problems.sampling import Sampling
from mcdist.problems.simulator.acting import Acting, NoActing, TableActing
from mcdist.problems.simulator.function_acting import DrawingActing, FunctionActing
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.many_targets import ManyTargetsSource
from mcdist.problems.simulator.outputs import Outputs, OutputSurvey
from mcdist.problems.simulator.recording import recording_of
from mcdist.problems.simulator.sharing import Programs
from mcdist.problems.simulator.source import NO_PROBABILITIES, SimulatorSource, TabularSimulatorSource
from mcdist.problems.source import Requirements
from mcdist.settings.checked import Settings
from mcdist.settings.groups import ProblemSettings
from mcdist.store.manifest import Origin

MOST_CARRIED = 16  # targets whose weights an episode carries. Each adds to the code, and more are slow to compile
NO_POLICY = "The model"  # the target of a simulator that has no actions, unless one is given


def _no_action(state: object) -> None:
    return None


class SimulatorProblem(EnvProblem):
    runs_user_code = True

    def __init__(self, simulator: Simulator, settings: ProblemSettings) -> None:
        super().__init__(settings)
        self.simulator = replace(simulator)  # a copy, which remembers nothing of earlier calls
        self.name = simulator.name
        self.own_limit = self.simulator.max_steps
        self.named = {name: FunctionPolicy(function, {}) for name, function in simulator.policies.items()}
        self.programs = Programs()
        self.no_policy = FunctionPolicy(_no_action, {})

    @classmethod
    def recognise(cls, given: object, settings: Settings) -> Problem | None:
        return cls(given, settings.problem) if isinstance(given, Simulator) else None

    @property
    def space(self) -> Space | None:
        return self.simulator.space if self.simulator.ranges else None

    def usual_target(self) -> tuple[str, Policy]:
        if self.named:
            return next(iter(self.named.items()))
        return (NO_POLICY, self.no_policy) if self.simulator.actions is None else super().usual_target()

    def named_policy(self, name: str, behavior: Policy | None) -> Policy:
        if name not in ("uniform", "optimal", "estimate", *self.named):
            raise unknown("policy", name, ["uniform", *self.named, "a file", "module:function"])
        return self.named.get(name) or super().named_policy(name, behavior)

    def _need(self, argument: Literal["states", "actions"], purpose: str) -> None:
        declared = {"states": bool(self.simulator.ranges), "actions": self.simulator.actions is not None}
        if not declared[argument]:
            raise McdistError(f"{self.simulator.title} declares no `{argument}`, which {purpose}.")

    def _starts(self) -> np.ndarray | None:
        if self.settings.start is None:
            return None
        self._need("states", "start= needs. Let reset choose the start")
        space = self.simulator.space
        return start_distribution(self.settings.start, space, np.asarray(space.available.any(axis=1)))

    def _has_chances(self, policies: Policies) -> bool:
        return self.simulator.actions is not None and policies.have_chances

    def _game(self, acting: Acting, limit: int | None, outputs: Outputs) -> Game:
        return Game(self.simulator, acting, self._starts(), limit, self.settings.gamma, outputs)

    def sampling(self, policies: Policies, needs: Requirements) -> Sampling:
        limit, horizon = self.sampling_limit(needs)
        if needs.states:
            self._need("states", "tables of values, doubly_robust and model_based need")
        kind = OutputSurvey if needs.usual_metrics else Outputs
        outputs = kind(aggregates_of(needs.metrics.values()), needs.warmup)
        source, origin = self._source(policies, needs, limit, outputs)
        usual = {}
        if not outputs.suffice:
            usual = {name: Metric(Aggregate(name)) for name in outputs.met}
            outputs = Outputs(aggregates_of([*needs.metrics.values(), *usual.values()]), needs.warmup, are_all=True)
            source, origin = self._source(policies, needs, limit, outputs)
        source.measure(needs.by_visit, briefly=needs.racing)
        if needs.saving:
            source.recording = recording_of(source, self._acting_to_save(source, policies))
        exact = dict.fromkeys(policies.targets, Exact())
        return Sampling(source, exact, origin, horizon, usual_metrics=usual, outputs=list(outputs.met))

    def _acting_to_save(self, source: SimulatorSource, policies: Policies) -> Acting:
        """An acting that takes the same actions as the source's, and gives their probabilities if there are any."""
        acting = source.game.acting
        if self._has_chances(policies) and not (acting.chances or isinstance(acting, TableActing)):
            return FunctionActing(self.simulator, [policies.behavior] * 2)  # they are kept only beside a target
        return acting

    def _source(
        self, policies: Policies, needs: Requirements, limit: int | None, outputs: Outputs
    ) -> tuple[SimulatorSource, Origin]:
        if self._has_chances(policies) and self.space:
            return self._table_source(policies, needs, limit, outputs)
        parts = list(policies.behavior.parts())
        targets = policies.for_source(lambda target: None if list(target.parts()) == parts else target)
        on_policy = [target is None for target in targets]
        others = [target for target in targets if target is not None]
        self._check_functions(policies, others, needs)
        acting, *later = self._function_actings(policies, others, needs)
        games = [self._game(acting, limit, outputs), *(self._game(each, limit, Outputs()) for each in later)]
        origin = Origin(self.space, max_steps=limit)
        if later:
            return ManyTargetsSource(games, on_policy, self.settings.seed, self.programs), origin
        return SimulatorSource(games[0], on_policy, self.settings.seed, self.programs), origin

    def _table_source(
        self, policies: Policies, needs: Requirements, limit: int | None, outputs: Outputs
    ) -> tuple[SimulatorSource, Origin]:
        space = self.simulator.space
        exploring = is_exploring(self.settings.start)
        behavior = policies.behavior.table(space)
        targets = policies.tables(space)
        tables = PairPolicies(behavior, targets if exploring else off_policy(targets, behavior))
        coverage = TableCoverage.of(space, behavior, tables.targets, needs.cover_everywhere, exploring)
        others = [target for target in tables.targets if target is not None]
        needs_steps = needs.states or needs.saving or coverage.gaps or len(others) > MOST_CARRIED
        game = self._game(TableActing(space, tables, exploring, carried=[] if needs_steps else others), limit, outputs)
        if needs.saving:  # saved episodes keep the named policies
            named = {name: policy.table(space) for name, policy in self.named.items() if not policy.draws}
            space = replace(space, policies=named)
        origin = Origin(space, None, behavior, targets[0], exploring, limit)
        return TabularSimulatorSource(game, tables, self.settings.seed, coverage, self.programs), origin

    def _check_functions(self, policies: Policies, others: list[Policy], needs: Requirements) -> None:
        """Refuse what policies cannot do as functions. `others` are the targets that differ from the behavior."""
        if not self.simulator.takes_action and policies.behavior is not self.no_policy:
            raise McdistError(
                "The simulator's step takes no action, so it has no policy. Write step(state, action, rng)."
            )
        if not self._has_chances(policies) and (others or is_exploring(self.settings.start)):
            raise McdistError(
                "A policy that draws its own action, or whose actions are not numbered, has no probabilities. "
                "It runs only on-policy: give one target, and no behavior or exploring starts."
            )
        if needs.values == "actions":
            self._need("actions", "values=actions needs")
        if needs.states and needs.values == "start":
            raise McdistError(NO_PROBABILITIES)
        if not all(part.runs_user_code for part in policies.parts()):
            self._need("actions", "uniform and the ε settings need. Give target, a function of the state")

    def _function_actings(self, policies: Policies, others: list[Policy], needs: Requirements) -> list[Acting]:
        """An acting for each group of the `others`, which are the targets that differ from the behavior."""
        behavior = policies.behavior
        if behavior is self.no_policy:
            return [NoActing()]
        parts = len(list(behavior.parts()))
        is_one_function = parts == 1 and not others  # both kinds then take the same actions, and this is the faster
        if is_one_function or not self._has_chances(policies):
            return [DrawingActing(self.simulator, [behavior])]
        size = max(MOST_CARRIED, parts)  # each group asks all the parts of the behavior again
        groups = [others]
        if len(others) > size and self.simulator.compile and not needs.saving:
            groups = [others[first : first + size] for first in range(0, len(others), size)]
        return [FunctionActing(self.simulator, [behavior, *group]) for group in groups]

    def learning(self, off_policy: bool) -> Sampling:
        self._need("states", "control needs, as it learns a table")
        self._need("actions", "control needs, as it learns a table")
        space = self.simulator.space
        exploring = is_exploring(self.settings.start)
        tables = PairPolicies(space.uniform(), [space.uniform() if off_policy else None], changing=True)
        game = self._game(TableActing(space, tables, exploring), self.max_steps, Outputs())
        source = TabularSimulatorSource(game, tables, self.settings.seed)
        source.measure(by_visit=True)
        origin = Origin(space, max_steps=self.max_steps)
        return Sampling(source, {}, origin, starts=self._starts())
