"""task=control: learn a policy from sampled episodes. A table only samples and scores."""

import functools
import itertools
import math
from dataclasses import dataclass, replace

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.importance import ORDINARY, WEIGHTED
from mcdist.estimators.intervals.figures import figures
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements
from mcdist.results.estimates import Estimate, Learned
from mcdist.results.record import strict
from mcdist.results.tasks import Control
from mcdist.run.worker import Job
from mcdist.settings.checked import Settings
from mcdist.tasks.control.improve import EXPLORING_STARTS, METHODS, UpdateRule
from mcdist.tasks.control.learner import LEARNING_LIMIT, ControlLearner
from mcdist.tasks.control.rounds import RoundReducer
from mcdist.tasks.control.rules import EARLIER_RULES, ChosenRules, choose_rules
from mcdist.tasks.control.safe import improve_safely
from mcdist.tasks.control.scoring import Scorer
from mcdist.tasks.control.state import CurvePoint, StoredLearner
from mcdist.tasks.control.trained import TrainedPolicy
from mcdist.tasks.control.training import HeldOut, Training, training_on
from mcdist.tasks.estimating.preparing import make_questions
from mcdist.tasks.estimating.targets import check_range, targets_of
from mcdist.tasks.run import Run

MAX_SAVED_ROUNDS = 10_000
LARGE_TABLE = 100_000  # outcomes, from which scoring a policy takes a while
SPACING, WIDE_SPACING = 1.5, 10  # the episodes at one scored point of the curve, over those at the one before
CURVE = pa.schema(
    {
        "method": pa.string(),
        "run": pa.int64(),
        "episodes": pa.int64(),
        "rounds": pa.int64(),
        "exact": pa.float64(),
        "suboptimal_states": pa.int64(),
        "sampled_return": pa.float64(),
    }
)
ESTIMATORS = ORDINARY, WEIGHTED  # which judge the learned policy


def control(problem: Problem, settings: Settings) -> Control:
    settings.choose_method("safe" if problem.stored else "epsilon_soft")
    if settings.control.method == "safe":
        return improve_safely(problem, settings)
    return _learn_in_rounds(problem, settings)


def _learn_in_rounds(problem: Problem, settings: Settings) -> Control:
    """Each method learns once in each run. The first run's policies are judged, and the first of them is returned."""
    if settings.output.save and problem.episodes > MAX_SAVED_ROUNDS * (settings.control.round_size or math.inf):
        raise McdistError(f"Each round is saved as a file, and the limit is {MAX_SAVED_ROUNDS:,}. Raise round_size.")
    training = training_on(problem, settings)
    methods = [method for method in (settings.control.method, settings.control.baseline) if method]
    attempts = list(itertools.product(range(settings.study.runs or 1), methods))  # each a run's number and a method
    samplings = [training.sampling(method, run) for run, method in attempts]
    if settings.control.focus:  # the starts move, so no one table describes the saved episodes
        samplings[0].origin = replace(samplings[0].origin, process=None, exploring=False)

    positions = training.most_positions * len(attempts)
    user_code = training.behavior is not None and Policies.only(training.behavior).run_user_code
    with Run(Control, problem, samplings[0], settings, positions, ["curves", "values", "policy"], user_code) as run:
        if run.finished:
            return run.finished
        rules = choose_rules(training, [method for _, method in attempts], settings, run.session.restored)
        policies = _learn(training, rules, samplings, settings, run)
        if training.scorer:
            _score_curves(training.scorer, policies)
        first_run = policies[: len(methods)]
        learned, *baselines = (_judge(training, trained, problem, settings, run) for trained in first_run)
        answer = Control(**vars(learned), baseline=baselines[0].document if baselines else None)
        answer.notes += [trained.note for trained in first_run if trained.note]
        if rules.are_earlier and samplings[0].source.recurs:
            answer.notes.append(EARLIER_RULES)
        tables = {
            "curves": _curves([number for number, _ in attempts], policies),
            "values": policies[0].value_rows(training.scorer),
            "policy": policies[0].policy_rows(with_fallback=not training.knows_every_state),
        }
        return run.finish(answer, tables)


def _learn(
    training: Training, rules: ChosenRules, samplings: list[Sampling], settings: Settings, run: Run[Control]
) -> list[TrainedPolicy]:
    learners: list[ControlLearner] = []
    jobs: list[Job] = []
    for rule, sampling in zip(rules.by_learner, samplings, strict=True):
        learners.append(_learner(training, rule, sampling, settings))
        reducer = training.reducer(functools.partial(RoundReducer, rule, training.scorer is None))
        jobs.append(run.job(sampling.source, reducer, saving=not jobs))
    run.session.follow(_Learners(learners, rules), jobs[0], learners[0].snapshot())
    for learner, job in zip(learners, jobs, strict=True):
        training.learn(learner, run.session, job)
    run.session.state = None  # the last checkpoint stands, and the learners' memory is freed
    return [TrainedPolicy(learner) for learner in learners]


@dataclass
class _Learners:
    """The learners of the method and of the baseline in each run, which share one checkpoint."""

    learners: list[ControlLearner]
    rules: ChosenRules

    def state(self) -> list[StoredLearner]:
        states = [learner.stored() for learner in self.learners]
        for stored in states:
            stored["earlier_rules"] = self.rules.are_earlier
        return states

    def restore(self, state: list[StoredLearner]) -> None:
        for learner, stored in zip(self.learners, state, strict=True):
            learner.restore(stored)


def _learner(training: Training, rule: UpdateRule, sampling: Sampling, settings: Settings) -> ControlLearner:
    source = sampling.source
    is_focused = settings.control.focus and rule.method == EXPLORING_STARTS
    learner = ControlLearner(
        source,
        rule,
        round_size=settings.control.round_size,
        shard_size=settings.execution.shard_size,
        starts=sampling.starts if is_focused else None,
        curve_point=functools.partial(_curve_point, training),
    )
    if rule.keeps_behavior and training.behavior and source.numbering.is_fixed:
        learner.values.behavior[:] = training.behavior.table(source.space)
    return learner


def _curve_point(training: Training, learner: ControlLearner) -> CurvePoint | None:
    """A point of the learning curve, if one is due."""
    scorer, state = training.scorer, learner.state
    if scorer and state.curve:
        spacing = SPACING if len(scorer.process.model.reward) < LARGE_TABLE else WIDE_SPACING
        if learner.done < min(spacing * state.curve[-1].episodes, training.episodes):
            return None
    point = CurvePoint(METHODS[learner.rule.method], learner.done, state.rounds)
    if scorer:
        point.actions = scorer.by_table_state(learner.source, learner.actions())
    else:
        point.sampled_return = learner.rule.sign * float(figures(state.returns).value[0])
    return point


def _score_curves(scorer: Scorer, policies: list[TrainedPolicy]) -> None:
    """Give each point its exact value. That waits until learning is over, as a large table has no room for both."""
    for trained in policies:
        for point in trained.curve:
            if point.actions is not None:  # an earlier version's checkpoint has them scored
                value, point.suboptimal_states = scorer.score(point.actions)
                point.exact = trained.sign * value
                point.actions = None


def _curves(runs: list[int], policies: list[TrainedPolicy]) -> pa.Table:
    rows = []
    for run, trained in zip(runs, policies, strict=True):
        rows += [vars(point) | {"run": run} for point in trained.curve]
    return pa.Table.from_pylist(strict(rows), CURVE)


def _judge(
    training: Training, trained: TrainedPolicy, problem: Problem, settings: Settings, run: Run[Control]
) -> Learned:
    """The greedy policy's exact value where there is a table, and its estimates on fresh episodes."""
    scorer, last = training.scorer, trained.curve[-1]
    sweeps = trained.total.episodes // training.episodes  # a log's episodes are learned from once in each round
    learned = Learned(
        method=trained.method,
        episodes=training.episodes,
        steps=trained.total.steps // sweeps,
        truncated=trained.total.truncated // sweeps,
        rounds=trained.rounds,
        settled=trained.settled,
        lookahead=trained.has_planned,
        planned_states=trained.planned_states,
        max_steps=problem.max_steps,
        exact=last.exact,
        suboptimal_states=last.suboptimal_states,
    )
    if scorer:
        learned.never_ends = scorer.never_ends(scorer.by_table_state(trained.source, trained.actions))
    if scorer and scorer.optimum:
        learned.optimal = trained.sign * scorer.optimum.value
        learned.optimal_policy_value = trained.sign * scorer.optimum.policy_value
    held_out = training.held_out(trained, Requirements(use_model=True, return_range=settings.estimates.return_range))
    if isinstance(held_out, str):
        return _without_estimates(learned, held_out)
    return _with_estimates(learned, held_out, problem, settings, run)


def _with_estimates(
    learned: Learned, held_out: HeldOut, problem: Problem, settings: Settings, run: Run[Control]
) -> Learned:
    sampling = held_out.sampling
    estimates = replace(settings.estimates, visits=None, step_size=None)  # those two are for learning
    questions = make_questions(sampling, ESTIMATORS, estimates, problem.settings.gamma)
    totals = run.tally_aside(sampling.source, questions.request, held_out.subset)
    counts = totals.counts
    if held_out.cuts_mean_endless and counts.truncated:
        why = (
            f"The greedy policy did not end {counts.truncated:,} of {counts.episodes:,} fresh episodes "
            f"within {LEARNING_LIMIT:,} steps. Learn for longer, or set max_steps."
        )
        return _without_estimates(replace(learned, never_ends=True), why)
    check_range(counts, estimates.return_range)
    (target,) = targets_of(questions).values()
    value = target.value(totals)
    return replace(learned, fresh_episodes=counts.episodes, estimates=value.estimates, guaranteed=value.guaranteed)


def _without_estimates(learned: Learned, why: str) -> Learned:
    return replace(learned, estimates={estimator.name: Estimate(withheld=why) for estimator in ESTIMATORS})
