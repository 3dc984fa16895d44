"""Where control learns, on an env or from a log, and where it then finds episodes that it did not learn from."""

import math
from dataclasses import replace
from typing import NamedTuple

from mcdist.core.model import check_size
from mcdist.errors import McdistError
from mcdist.policies.array import KnownPolicy
from mcdist.policies.base import Policy
from mcdist.policies.listed import ListedPolicy
from mcdist.policies.roles import Policies, choose_policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.source import Needs
from mcdist.run.session import Session
from mcdist.run.worker import Job
from mcdist.settings.groups import MAX_EPISODES, Settings
from mcdist.tasks.control.learner import LEARNING_LIMIT, MAX_SWEEPS, ControlLearner
from mcdist.tasks.control.lesson import Lesson
from mcdist.tasks.control.scoring import Scorer

FRESH_EPISODES, FRESH_PYTHON_EPISODES, FEWEST_FRESH = 100_000, 10_000, 1000
HELD_OUT, ENOUGH_TO_HOLD_OUT = 5, 500  # a log's last fifth judges the policy
MAX_LOG_PAIRS = 1 << 24  # a small log may name very many, and the learner holds them all


class Fresh(NamedTuple):
    """Episodes that were not learned from."""

    sampling: Sampling
    begin: int
    end: int
    cuts_mean_endless: bool = False  # without a table, only a limit can show that a policy does not end


def _scorer(problem: Problem) -> Scorer | None:
    yardstick = problem.yardstick()
    return yardstick and Scorer(yardstick[0].signed(problem.settings.sign), problem.settings.gamma, yardstick[1])


class EnvTraining:
    """Learns from `episodes` that it plays, each cut at `limit`."""

    passes = 1
    behavior: Policy | None = None  # which the user gave for off_policy to follow

    def __init__(self, problem: Problem, settings: Settings) -> None:
        if settings.policies.behavior is not None:
            if settings.control.method != "off_policy":
                raise McdistError(f"{settings.control.method} chooses its own behavior. Use method=off_policy.")
            self.behavior = choose_policies(problem, replace(settings.policies, target="uniform")).behavior
            if problem.space and (problem.space.available & (self.behavior.table(problem.space) == 0)).any():
                raise McdistError(
                    "The behavior never takes some actions, so they cannot be learned. Set behavior_epsilon."
                )
        self.problem, self.episodes, self.limit = problem, problem.episodes, problem.max_steps
        self.judged = problem.without_exploring_starts()
        self.scorer, self.knows_every_state = _scorer(self.judged), self.judged.process is not None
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

    def learn(self, learner: ControlLearner, session: Session, job: Job) -> None:
        learner.learn(session, job, self.episodes)

    def fresh(self, lesson: Lesson, needs: Needs) -> Fresh | str:
        """Episodes to judge the learned policy on, or the reason why there are none."""
        if self.scorer and math.isnan(lesson.curve[-1]["exact"]):
            return "The greedy policy never ends some of its episodes, so it has no value. Learn for longer."
        is_unbounded = self.scorer is None and self.problem.settings.gamma == 1 and self.limit != self.problem.max_steps
        judged = self.judged.changed(max_steps=self.limit) if is_unbounded else self.judged
        sampling = judged.sampling(Policies.only(_as_policy(lesson)), needs)
        most = FRESH_PYTHON_EPISODES if sampling.source.python else FRESH_EPISODES
        count = min(most, max(self.episodes // 10, FEWEST_FRESH))
        return Fresh(sampling, MAX_EPISODES, MAX_EPISODES + count, is_unbounded)  # the next run of the same seed


def _as_policy(lesson: Lesson) -> Policy:
    if lesson.source.fixed_states:
        return KnownPolicy(lesson.policy())
    return ListedPolicy(lesson.policy_rows(with_fallback=True), None)


class LogTraining:
    """Learns from a log's first `episodes`, in at most so many `passes`."""

    passes, limit, behavior, knows_every_state = MAX_SWEEPS, None, None, False

    def __init__(self, problem: Problem, settings: Settings) -> None:
        control = settings.control
        if control.method != "off_policy" or control.baseline:
            method = control.baseline or control.method
            raise McdistError(f"{method} chooses its own actions, so it cannot use data. Use method=off_policy alone.")
        unused = ["epsilon", "final_epsilon", "behavior_epsilon", "round_size", "runs"]
        settings.refuse(unused, "does not apply to data, where each round sweeps the whole log.")
        self.problem, self.scorer, self.total = problem, _scorer(problem), problem.episodes
        self.episodes = self.total - self.total // HELD_OUT if self.total >= ENOUGH_TO_HOLD_OUT else self.total

    def sampling(self, method: str, run: int) -> Sampling:
        sampling = self.problem.learning(off_policy=True)
        advice = "method=off_policy keeps a value for each. Use method=safe, which keeps only those that the log has."
        check_size(*sampling.source.space.shape, advice, MAX_LOG_PAIRS)
        if self.episodes < self.total:
            note = f"The policy is learned from the first {self.episodes:,} episodes, and judged on the rest."
            sampling.notes.append(note)
        return sampling

    def learn(self, learner: ControlLearner, session: Session, job: Job) -> None:
        learner.learn_from_log(session, job, self.episodes)

    def fresh(self, lesson: Lesson, needs: Needs) -> Fresh | str:
        if self.episodes == self.total:
            return f"The log has {self.total:,} episodes; from {ENOUGH_TO_HOLD_OUT}, some are kept to judge the policy."
        return Fresh(self.problem.held_out(_as_policy(lesson), needs), self.episodes, self.total)


Training = EnvTraining | LogTraining
