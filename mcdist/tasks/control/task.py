"""task=control: learn a policy from sampled episodes. A table only samples and scores."""

import functools
import math
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.model import Model
from mcdist.errors import McdistError
from mcdist.estimators.gate import figures
from mcdist.problems.source import Source
from mcdist.report.files import strict
from mcdist.results import Control
from mcdist.settings import Settings
from mcdist.tasks.control.courses import LEARNING_LIMIT, EnvCourse, LogCourse
from mcdist.tasks.control.improve import METHODS, make_rule
from mcdist.tasks.control.learner import MAX_SWEEPS, ControlLearner, Sizes
from mcdist.tasks.control.rounds import Rollouts
from mcdist.tasks.control.scoring import policy_rows, value_rows
from mcdist.tasks.estimates import Judge, check_range
from mcdist.tasks.evaluate import make_request, tally_all
from mcdist.tasks.problem import find_env
from mcdist.tasks.running import Outcome, Run, carry_out

Course = EnvCourse | LogCourse
MAX_SAVED_ROUNDS = 10_000
CURVE = pa.schema(
    {
        "method": pa.string(),
        "episodes": pa.int64(),
        "rounds": pa.int64(),
        "exact": pa.float64(),
        "suboptimal_states": pa.int64(),
        "sampled_return": pa.float64(),
    }
)


def _curve_point(course: Course, learner: ControlLearner) -> dict[str, Any] | None:
    """A point of the learning curve, if one is due."""
    scorer = course.scorer
    if scorer and learner.curve:
        spacing = 1.5 if len(scorer.process.model.reward) < 100_000 else 10  # a large table takes a while to solve
        if learner.done < min(spacing * learner.curve[-1]["episodes"], course.episodes):
            return None
    point = {"method": METHODS[learner.rule.method], "episodes": learner.done, "rounds": learner.rounds}
    if scorer is None:
        return {**point, "sampled_return": float(figures(learner.returns).value[0])}
    policy = scorer.policy(learner)
    return {**point, "exact": scorer.value(policy), "suboptimal_states": scorer.wrong_states(policy)}


def _verdict(course: Course, learner: ControlLearner, settings: Settings, run: Run) -> dict[str, Any]:
    scorer, last = course.scorer, learner.curve[-1]
    answer = {
        "method": last["method"],
        "episodes": course.episodes,
        "steps": learner.counts.steps,
        "truncated": learner.counts.truncated,
        "rounds": learner.rounds,
        "exact": last.get("exact"),
        "optimal": scorer and scorer.optimal,
        "suboptimal_states": last.get("suboptimal_states"),
        "never_ends": scorer and scorer.never_ends(learner),
        "max_steps": course.problem.max_steps,
        "fresh_episodes": 0,
        "guaranteed": None,
    }
    fresh = course.fresh(learner)
    if not isinstance(fresh, str):
        plain = Settings(gamma=settings.gamma, return_range=settings.return_range)
        request = make_request(fresh.problem, plain)
        totals = tally_all(run, fresh.problem.source, request, fresh.begin, fresh.end)
        counts = totals.counts
        if not (course.cuts_mean_endless and counts.truncated):
            check_range(counts, plain)
            summary = Judge(fresh.problem, plain, request, 0).summary(totals)
            return answer | {"fresh_episodes": counts.episodes} | {k: summary[k] for k in ("estimates", "guaranteed")}
        answer["never_ends"] = True
        fresh = (
            f"The greedy policy did not end {counts.truncated:,} of {counts.episodes:,} fresh episodes "
            f"within {LEARNING_LIMIT:,} steps. Learn for longer, or set max_steps."
        )
    nothing = {"value": None, "stderr": None, "interval": None, "withheld": fresh, "assumes": None}
    return answer | {"estimates": dict.fromkeys(("ordinary", "weighted"), nothing)}


def _learner(
    course: Course, source: Source, method: str, settings: Settings, starts: np.ndarray | None
) -> ControlLearner:
    rule = make_rule(
        method,
        epsilon=settings.epsilon,
        glie_c=settings.glie_c,
        step_size=settings.step_size,
        gamma=settings.gamma,
        max_steps=course.limit,
        visits=settings.visits,
        round_size=settings.round_size,
    )
    sizes = Sizes(settings.round_size, settings.shard_size)
    return ControlLearner(source, rule, sizes, starts, functools.partial(_curve_point, course))


def _work(course: Course, settings: Settings, run: Run) -> Outcome:
    session = run.session
    starts = course.starts if settings.focus else None
    learners = [_learner(course, course.problem.source, settings.method, settings, starts)]
    if settings.baseline and isinstance(course, EnvCourse):
        source = course.baseline_source(settings.baseline)
        learners.append(_learner(course, source, settings.baseline, settings, None))
    for learner, state in zip(learners, session.restored or (), strict=False):
        learner.restore(state)
    session.state = lambda: [learner.state() for learner in learners]
    for learner in learners:
        job = run.job(learner.source, Rollouts(learner.rule, course.scorer is None), saving=learner is learners[0])
        (learner.learn if isinstance(course, EnvCourse) else learner.learn_from_log)(session, job, course.episodes)
    answer, *baselines = (_verdict(course, learner, settings, run) for learner in learners)
    if baselines:
        answer["baseline"] = baselines[0]
    has_table = isinstance(course, EnvCourse) and isinstance(course.env, Model)
    return answer, {
        "curves": pa.Table.from_pylist(strict([point for learner in learners for point in learner.curve]), CURVE),
        "values": value_rows(learners[0], course.scorer),
        "policy": policy_rows(learners[0], with_fallback=not has_table),
    }


def control(given: Any, settings: Settings) -> Control:
    """Learn a policy on an env or, with method="off_policy", from a log."""
    for name in ("target", "targets", "blend", "precision", "target_epsilon", "behavior_epsilon"):
        if getattr(settings, name) is not None and not (name.endswith("epsilon") and getattr(settings, name) == 0):
            raise McdistError(f"Control chooses its own policies, and explores by epsilon. Leave out {name}.")
    if settings.visits == "both":
        raise McdistError("visits=both is for task=study. Choose first or every.")
    if settings.focus and settings.method != "exploring_starts":
        raise McdistError("focus moves exploring starts, so it needs method=exploring_starts.")
    if settings.save and settings.episodes_or() > MAX_SAVED_ROUNDS * (settings.round_size or math.inf):
        raise McdistError(f"Each round is saved as a file, and the limit is {MAX_SAVED_ROUNDS:,}. Raise round_size.")
    env, about = find_env(given)
    course = LogCourse(given, about, settings) if env is None else EnvCourse(env, about, settings)
    episodes = course.episodes * (MAX_SWEEPS if env is None else 2 if settings.baseline else 1)
    work = functools.partial(_work, course, settings)
    return carry_out(Control, course.problem, settings, episodes, ["curves", "values", "policy"], work)
