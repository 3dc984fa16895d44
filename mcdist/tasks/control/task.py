"""task=control: learn a policy from sampled episodes. A table only samples and scores."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.importance import ORDINARY, WEIGHTED
from mcdist.estimators.intervals.gate import figures
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.source import Needs
from mcdist.results.estimates import Estimate, Learned
from mcdist.results.record import strict
from mcdist.results.tasks import Control
from mcdist.settings.groups import Settings
from mcdist.tasks.control.improve import EXPLORING_STARTS, METHODS, Rule
from mcdist.tasks.control.learner import LEARNING_LIMIT, ControlLearner
from mcdist.tasks.control.lesson import Lesson
from mcdist.tasks.control.rounds import RoundReducer
from mcdist.tasks.control.rules import EARLIER_RULES, Rules, choose_rules
from mcdist.tasks.control.safe import improve_safely
from mcdist.tasks.control.scoring import Scorer
from mcdist.tasks.control.training import EnvTraining, LogTraining, Training
from mcdist.tasks.run import Run
from mcdist.tasks.targets import check_range, make_questions, targets_of

MAX_SAVED_ROUNDS = 10_000
LARGE_TABLE = 100_000  # outcomes, from which scoring a policy takes a while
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


def control(problem: Problem, settings: Settings) -> Control:
    settings.choose_method("safe" if problem.stored else "epsilon_soft")
    if settings.control.method == "safe":
        return improve_safely(problem, settings)
    if settings.output.save and problem.episodes > MAX_SAVED_ROUNDS * (settings.control.round_size or math.inf):
        raise McdistError(f"Each round is saved as a file, and the limit is {MAX_SAVED_ROUNDS:,}. Raise round_size.")
    training = LogTraining(problem, settings) if problem.stored else EnvTraining(problem, settings)
    methods = [method for method in (settings.control.method, settings.control.baseline) if method]
    attempts = list(itertools.product(range(settings.study.runs or 1), methods))
    samplings = [training.sampling(method, run) for run, method in attempts]
    if settings.control.focus:  # the starts move, so no one table describes the saved episodes
        samplings[0].origin = replace(samplings[0].origin, process=None, exploring=False)

    episodes = training.episodes * training.passes * len(attempts)
    user_code = training.behavior is not None and any(part.runs_user_code for _, part in training.behavior.parts())
    with Run(Control, problem, samplings[0], settings, episodes, ["curves", "values", "policy"], user_code) as run:
        if run.finished:
            return run.finished
        rules = choose_rules(training, [method for _, method in attempts], settings, run.session.restored)
        lessons = _learn(training, rules, samplings, settings, run)
        for lesson in lessons:
            if training.scorer:
                _score_curve(training.scorer, lesson)
        main, first_run = lessons[0], lessons[: len(methods)]
        learned, *baselines = (_judge(training, lesson, problem, settings, run) for lesson in first_run)
        points = [point | {"run": n} for (n, _), x in zip(attempts, lessons, strict=True) for point in x.curve]
        tables = {
            "curves": pa.Table.from_pylist(strict(points), CURVE),
            "values": main.value_rows(training.scorer),
            "policy": main.policy_rows(with_fallback=not training.knows_every_state),
        }
        answer = Control(**vars(learned), baseline=baselines[0].document if baselines else None)
        answer.notes += [lesson.note for lesson in first_run if lesson.note]
        if rules.are_earlier and samplings[0].source.recurs:
            answer.notes.append(EARLIER_RULES)
        return run.finish(answer, tables)


def _learn(
    training: Training, rules: Rules, samplings: list[Sampling], settings: Settings, run: Run[Control]
) -> list[Lesson]:
    learners = [_learner(training, *attempt, settings) for attempt in zip(rules.by_learner, samplings, strict=True)]
    jobs = [
        run.job(x.source, functools.partial(RoundReducer, x.rule, training.scorer is None), saving=x is learners[0])
        for x in learners
    ]
    run.session.follow(_Learners(learners, rules), jobs[0], learners[0].snapshot())
    for learner, job in zip(learners, jobs, strict=True):
        training.learn(learner, run.session, job)
    run.session.state = None  # the last checkpoint stands, and the learners' memory is freed
    return [Lesson(learner) for learner in learners]


@dataclass
class _Learners:
    """The method's and the baseline's in each run, which share a checkpoint."""

    learners: list[ControlLearner]
    rules: Rules

    def state(self) -> list[Any]:
        return [learner.state() | self.rules.state() for learner in self.learners]

    def restore(self, state: list[Any]) -> None:
        for learner, own in zip(self.learners, state, strict=True):
            learner.restore(own)


def _learner(training: Training, rule: Rule, sampling: Sampling, settings: Settings) -> ControlLearner:
    control, source = settings.control, sampling.source
    sizes = control.round_size, settings.execution.shard_size
    focused = sampling.starts if control.focus and rule.method == EXPLORING_STARTS else None
    learner = ControlLearner(source, rule, *sizes, focused, functools.partial(_curve_point, training))
    if rule.keeps_behavior and training.behavior and source.fixed_states:
        learner.values.behavior[:] = training.behavior.table(source.space)
    return learner


def _curve_point(training: Training, learner: ControlLearner) -> dict[str, Any] | None:
    """A point of the learning curve, if one is due."""
    scorer = training.scorer
    if scorer and learner.curve:
        spacing = 1.5 if len(scorer.process.model.reward) < LARGE_TABLE else 10
        if learner.done < min(spacing * learner.curve[-1]["episodes"], training.episodes):
            return None
    point = {"method": METHODS[learner.rule.method], "episodes": learner.done, "rounds": learner.rounds}
    if scorer is None:
        return {**point, "sampled_return": learner.rule.sign * float(figures(learner.returns).value[0])}
    return {**point, "actions": scorer.own(learner.source, learner.actions())}


def _score_curve(scorer: Scorer, lesson: Lesson) -> None:
    """Only after learning, since on a large table there is no memory for both at once."""
    for point in lesson.curve:
        if "actions" in point:  # an earlier version's checkpoint has them scored
            value, point["suboptimal_states"] = scorer.score(point.pop("actions"))
            point["exact"] = lesson.sign * value


def _judge(training: Training, lesson: Lesson, problem: Problem, settings: Settings, run: Run[Control]) -> Learned:
    """The greedy policy's exact value where there is a table, and its estimates on fresh episodes."""
    scorer, last, estimators = training.scorer, lesson.curve[-1], (ORDINARY, WEIGHTED)
    learned = Learned(
        method=lesson.method,
        episodes=training.episodes,
        steps=lesson.totals.steps,
        truncated=lesson.totals.truncated,
        rounds=lesson.rounds,
        settled=lesson.settled,
        lookahead=lesson.looks_ahead,
        planned_states=lesson.planned_states,
        max_steps=problem.max_steps,
        exact=last.get("exact"),
        suboptimal_states=last.get("suboptimal_states"),
    )
    if scorer:
        learned.never_ends = scorer.never_ends(scorer.own(lesson.source, lesson.actions))
    if scorer and scorer.optimum:
        learned.optimal = lesson.sign * scorer.optimum.value
        learned.optimal_policy_value = lesson.sign * scorer.optimum.policy_value
    estimates = replace(settings.estimates, visits=None, step_size=None)  # those two are for learning
    fresh = training.fresh(lesson, Needs(use_model=True, return_range=estimates.return_range))
    if not isinstance(fresh, str):
        questions = make_questions(fresh.sampling, estimators, estimates, problem.settings.gamma)
        totals = run.tally_aside(fresh.sampling.source, questions.request, fresh.begin, fresh.end)
        counts = totals.counts
        if not (fresh.cuts_mean_endless and counts.truncated):
            check_range(counts, estimates.return_range)
            value = targets_of(fresh.sampling, questions, estimates)[""].value(totals)
            return replace(
                learned, fresh_episodes=counts.episodes, estimates=value.estimates, guaranteed=value.guaranteed
            )
        learned.never_ends = True
        fresh = (
            f"The greedy policy did not end {counts.truncated:,} of {counts.episodes:,} fresh episodes "
            f"within {LEARNING_LIMIT:,} steps. Learn for longer, or set max_steps."
        )
    return replace(learned, estimates={estimator.name: Estimate(withheld=fresh) for estimator in estimators})
