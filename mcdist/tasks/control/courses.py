"""Where control learns, on an env or from a log, and where it then finds fresh episodes."""

from typing import Any, NamedTuple

import numpy as np

from mcdist.core.model import Model
from mcdist.core.policy import OpenPolicy
from mcdist.envs import Env, GymEnv, Simulator
from mcdist.errors import McdistError
from mcdist.exact.answers import Facts
from mcdist.problems.gym.source import SteppedSource
from mcdist.problems.log.source import LogSource, RowPolicy
from mcdist.problems.simulator.source import SimulatedSource
from mcdist.problems.source import Source
from mcdist.problems.table.source import TableSource
from mcdist.settings import MAX_EPISODES, Settings
from mcdist.store.manifest import Origin
from mcdist.tasks.control.learner import ControlLearner
from mcdist.tasks.control.scoring import Scorer, policy_rows
from mcdist.tasks.data import Data
from mcdist.tasks.problem import Problem, from_env, is_exploring, make_process, refuse_start, simulator_starts

LEARNING_LIMIT = 1000  # steps, where the env has no limit and a poor policy might never end
FRESH_EPISODES = 100_000
HELD_OUT, ENOUGH_TO_HOLD_OUT = 5, 500  # a log's last fifth judges the policy


class Fresh(NamedTuple):
    """Episodes that were not learned from."""

    problem: Problem
    begin: int
    end: int


class EnvCourse:
    def __init__(self, env: Env, about: dict[str, Any], settings: Settings) -> None:
        self.env, self.about, self.settings, self.episodes = env, about, settings, settings.episodes_or()
        if settings.behavior is not None:
            raise McdistError("Control chooses its own behavior, and explores by epsilon. Leave out behavior.")
        if isinstance(env, GymEnv) and not (env.discrete or env.state_of):
            raise McdistError(f"The observations of {env.name} are not discrete. Give env.state_of=module:function.")
        self.limit = own_limit = settings.step_limit(env.max_steps)
        if own_limit is None and (env.recurs if isinstance(env, Model) else True):
            if settings.max_steps is None and isinstance(env, Model):
                raise McdistError("A policy may loop for ever while it learns here, so control needs max_steps.")
            self.limit = None if settings.max_steps is None else LEARNING_LIMIT
        self.judged_start = None if is_exploring(settings.start) else settings.start
        self.scorer: Scorer | None = None
        if isinstance(env, Model):
            if self.judged_start is None and env.starts is None:
                self.judged_start = "uniform"
            self.scorer = Scorer(make_process(env, self.judged_start, own_limit), settings.gamma)
        elif isinstance(env, GymEnv) and env.yardstick:
            self.scorer = Scorer(make_process(env.yardstick[0], None, own_limit), settings.gamma, env.yardstick[1])
        # Without a table, only a limit can show that a policy does not end.
        self.cuts_mean_endless = self.limit != own_limit and self.scorer is None
        source, self.starts = self._source(settings.method)
        origin = Origin(None if source.python else source.space, max_steps=self.limit)
        if isinstance(source, TableSource) and not settings.focus:
            origin.process, origin.exploring = source.process, source.process.exploring
        self.problem = Problem(source, about, {}, own_limit, origin)

    def _source(self, method: str) -> tuple[Source, np.ndarray | None]:
        env, seed, limit = self.env, self.settings.seed, self.limit
        start = "exploring" if method == "exploring_starts" else self.settings.start
        uniform: Any = OpenPolicy.of("uniform", env.actions) if isinstance(env, GymEnv) else env.space.uniform()
        targets = [uniform if method == "off_policy" else None]
        source: Source
        if isinstance(env, GymEnv):
            refuse_start(env, start)
            source, starts = SteppedSource(env, uniform, targets, seed, limit, tracked=True, anywhere=False), None
        elif isinstance(env, Simulator):
            starts, exploring = simulator_starts(env, start), is_exploring(start)
            source = SimulatedSource(env, uniform, targets, seed, starts, exploring, limit, False, changing=True)
        else:
            process = make_process(env, start, limit)
            source, starts = TableSource(process, uniform, targets, seed, changing=True), process.starts
        source.measure(by_visit=True)
        return source, starts

    def baseline_source(self, method: str) -> Source:
        return self._source(method)[0]

    def fresh(self, learner: ControlLearner) -> Fresh | str:
        """Or why there are none."""
        settings, own_limit = self.settings, self.problem.max_steps
        if self.scorer and own_limit is None and self.scorer.never_ends(learner):
            return "The greedy policy never ends some of its episodes, so it has no value. Learn for longer."
        policy = learner.policy()
        policy[~policy.any(axis=1), 0] = 1  # states without actions still need a row
        on_policy = Settings(
            target=policy_rows(learner, True) if learner.source.python else policy,
            start=self.judged_start,
            gamma=settings.gamma,
            max_steps=own_limit if self.scorer else self.limit,
            seed=settings.seed,
        )
        problem = from_env(self.env, self.about, on_policy, False)
        problem.source.measure()
        count = min(FRESH_EPISODES // (10 if problem.source.python else 1), max(self.episodes // 10, 1000))
        return Fresh(problem, MAX_EPISODES, MAX_EPISODES + count)  # the next run of the same seed


class LogCourse:
    starts, limit, cuts_mean_endless = None, None, False

    def __init__(self, given: Any, about: dict[str, Any], settings: Settings) -> None:
        if settings.method != "off_policy" or settings.baseline:
            method = settings.baseline or settings.method
            raise McdistError(f"{method} chooses its own actions, so it cannot use data. Use method=off_policy alone.")
        self.data = data = Data(given, settings)
        self.log = log = data.stage()
        if not log.has_states:
            raise McdistError("Control needs a state column in the log. Name it with columns.state=...")
        self.total = self.episodes = data.episodes(log.episodes)
        notes = data.notes(log)
        if self.total >= ENOUGH_TO_HOLD_OUT:
            self.episodes -= self.total // HELD_OUT
            notes.append(f"The policy is learned from the first {self.episodes:,} episodes, and judged on the rest.")
        self.scorer = Scorer(data.origin.process, settings.gamma) if data.origin.process else None
        self.problem = Problem(self._source(log.space.uniform()), about, {}, data.origin.max_steps, notes=notes)

    def _source(self, target: np.ndarray) -> LogSource:
        return LogSource(self.log, self.data.behavior(self.log), [RowPolicy(target)], None)

    def fresh(self, learner: ControlLearner) -> Fresh | str:
        if self.episodes == self.total:
            return f"The log has {self.total:,} episodes; from {ENOUGH_TO_HOLD_OUT}, some are kept to judge the policy."
        source = self._source(learner.policy())
        problem = Problem(source, {}, {"": Facts()}, estimated=self.data.estimated, unsupported=source.unsupported)
        return Fresh(problem, self.episodes, self.total)
