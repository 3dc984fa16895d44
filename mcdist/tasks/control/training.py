"""Where control learns, on an env or from a log, and where it then finds episodes that it did not learn from."""

import math
from dataclasses import replace
from typing import NamedTuple

from mcdist.core.space import check_size
from mcdist.errors import McdistError
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import Policy
from mcdist.policies.listed import ListedPolicy
from mcdist.policies.roles import Policies, choose_policies
from mcdist.problems.base import Problem
from mcdist.problems.env import EnvProblem
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements
from mcdist.problems.stored.log import LogProblem
from mcdist.run.session import Session
from mcdist.run.worker import Job
from mcdist.settings.checked import Settings
from mcdist.settings.groups import MAX_EPISODES
from mcdist.tasks.control.learner import LEARNING_LIMIT, MAX_SWEEPS, ControlLearner
from mcdist.tasks.control.scoring import Scorer
from mcdist.tasks.control.trained import TrainedPolicy
from mcdist.tasks.subsets import MakeReducer, Splitter, Subset

FRESH_EPISODES, FRESH_PYTHON_EPISODES, FEWEST_FRESH = 100_000, 10_000, 1000
HELD_OUT, ENOUGH_TO_HOLD_OUT = 5, 500  # a log's last fifth judges the policy
MAX_LOG_PAIRS = 1 << 24  # a small log may name very many, and the learner holds them all


class HeldOut(NamedTuple):
    """Episodes that were not learned from."""

    sampling: Sampling
    subset: Subset
    cuts_mean_endless: bool = False  # without a table, only a limit can show that a policy does not end


def _scorer(problem: Problem) -> Scorer | None:
    yardstick = problem.yardstick()
    if yardstick is None:
        return None
    process, labels = yardstick
    return Scorer(process.signed(problem.settings.sign), problem.settings.gamma, labels)


def _given_behavior(problem: Problem, settings: Settings) -> Policy | None:
    if settings.policies.behavior is None:
        return None
    if settings.control.method != "off_policy":
        raise McdistError(f"{settings.control.method} chooses its own behavior. Use method=off_policy.")
    behavior = choose_policies(problem, replace(settings.policies, target="uniform")).behavior
    if problem.space and (problem.space.available & (behavior.table(problem.space) == 0)).any():
        raise McdistError("The behavior never takes some actions, so they cannot be learned. Set behavior_epsilon.")
    return behavior


def _as_policy(trained: TrainedPolicy) -> Policy:
    if trained.source.numbering.is_fixed:
        return KnownPolicy(trained.table())
    return ListedPolicy(trained.policy_rows(with_fallback=True), None)


class EnvTraining:
    """Learns from `episodes` that it plays, each cut at `limit`."""

    def __init__(self, problem: EnvProblem, settings: Settings) -> None:
        self.problem = problem
        self.behavior = _given_behavior(problem, settings)  # for off_policy to follow
        self.episodes = self.most_positions = problem.episodes
        self.judged = problem.without_exploring_starts()
        self.scorer = _scorer(self.judged)
        self.knows_every_state = self.judged.process is not None
        self.limit = problem.max_steps
        if self.limit is None and problem.may_loop:
            if problem.settings.max_steps == "auto":
                self.limit = LEARNING_LIMIT
            elif self.judged.process:
                raise McdistError("A policy may loop for ever while it learns here, so control needs max_steps.")

    def sampling(self, method: str, run: int) -> Sampling:
        start = "exploring" if method == "exploring_starts" else self.problem.settings.start
        problem = self.problem.changed(start=start, max_steps=self.limit, seed=self.problem.settings.seed + run)
        if self.behavior and method == "off_policy":
            return problem.learning_from(self.behavior)
        return problem.learning(off_policy=method == "off_policy")

    def reducer(self, make: MakeReducer) -> MakeReducer:
        return make

    def learn(self, learner: ControlLearner, session: Session, job: Job) -> None:
        learner.learn(session, job, self.episodes)

    def held_out(self, trained: TrainedPolicy, needs: Requirements) -> HeldOut | str:
        """Episodes to judge the learned policy on, or the reason why there are none."""
        exact = trained.curve[-1].exact
        if exact is not None and math.isnan(exact):
            return "The greedy policy never ends some of its episodes, so it has no value. Learn for longer."
        is_unbounded = self.scorer is None and self.problem.settings.gamma == 1 and self.limit != self.problem.max_steps
        judged = self.judged.changed(max_steps=self.limit) if is_unbounded else self.judged
        sampling = judged.sampling(Policies.only(_as_policy(trained)), needs)
        most = FRESH_PYTHON_EPISODES if sampling.source.python else FRESH_EPISODES
        count = min(most, max(self.episodes // 10, FEWEST_FRESH))
        next_run = Subset(MAX_EPISODES, MAX_EPISODES + count)  # of the same seed
        return HeldOut(sampling, next_run, is_unbounded)


class LogTraining:
    """Learns from `episodes` of a log, in sweeps, and keeps the others back."""

    limit = behavior = None
    knows_every_state = False

    def __init__(self, problem: LogProblem, settings: Settings) -> None:
        control = settings.control
        if control.method != "off_policy" or control.baseline:
            method = control.baseline or control.method
            raise McdistError(f"{method} chooses its own actions, so it cannot use data. Use method=off_policy alone.")
        unused = ["epsilon", "final_epsilon", "behavior_epsilon", "round_size", "runs"]
        settings.refuse(unused, "does not apply to data, where each round sweeps the whole log.")
        self.problem = problem
        self.scorer = _scorer(problem)
        self._sampling = problem.learning(off_policy=True)
        advice = "method=off_policy keeps a value for each. Use method=safe, which keeps only those that the log has."
        check_size(*self._sampling.source.space.shape, advice, MAX_LOG_PAIRS)

        splitter = Splitter(self._sampling.source, problem.episodes)
        self.total = splitter.episodes
        kept_back = self.total // HELD_OUT if self.total >= ENOUGH_TO_HOLD_OUT else 0
        self.learned_from, self.kept_back = splitter.split([self.total - kept_back, self.total])
        self.episodes = self.learned_from.episodes
        self.most_positions = MAX_SWEEPS * self.learned_from.end
        if self.kept_back.episodes:
            part = "the first part of the log" if self.learned_from.count is None else "a random part of the log"
            self._sampling.notes.append(f"The policy is learned from {part}, and judged on the rest.")

    def sampling(self, method: str, run: int) -> Sampling:
        return self._sampling

    def reducer(self, make: MakeReducer) -> MakeReducer:
        return self.learned_from.reducer(make)

    def learn(self, learner: ControlLearner, session: Session, job: Job) -> None:
        learner.learn_from_log(session, job, self.learned_from.end)

    def held_out(self, trained: TrainedPolicy, needs: Requirements) -> HeldOut | str:
        if self.total < ENOUGH_TO_HOLD_OUT:
            return f"The log has {self.total:,} episodes. Keeping some back to judge by takes {ENOUGH_TO_HOLD_OUT}."
        if not self.kept_back.episodes:
            return "The log has too few clusters to keep any back, so nothing is left to judge the policy."
        sampling = self.problem.held_out(_as_policy(trained), needs)
        return HeldOut(sampling, self.kept_back)


Training = EnvTraining | LogTraining


def training_on(problem: Problem, settings: Settings) -> Training:
    if isinstance(problem, EnvProblem):
        return EnvTraining(problem, settings)
    assert isinstance(problem, LogProblem), "control reads saved episodes as a log"
    return LogTraining(problem, settings)
