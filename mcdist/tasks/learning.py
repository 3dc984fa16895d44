"""task=control: learn a policy from sampled episodes. A table only samples and scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.envs import Env, GymEnv, Simulator
from mcdist.errors import McdistError
from mcdist.estimate.gate import figures
from mcdist.estimate.moments import COUNT
from mcdist.exact.values import from_start, may_not_end, policy_values
from mcdist.labels import sorted_labels
from mcdist.model import Model, Process, Space
from mcdist.policy import OpenPolicy, policy_table
from mcdist.report.files import strict
from mcdist.report.result import Control
from mcdist.rounds.improve import METHODS
from mcdist.rounds.learner import MAX_SWEEPS, Learner, make_rule
from mcdist.rounds.rollouts import Rollouts
from mcdist.settings import MAX_EPISODES, Settings
from mcdist.sources.base import Source
from mcdist.sources.table import TableSource
from mcdist.store.manifest import Origin
from mcdist.tasks.estimates import Judge, check_range, nullable
from mcdist.tasks.evaluation import make_request, tally_all
from mcdist.tasks.facts import Facts, optimal_policy, optimum
from mcdist.tasks.problem import Problem, find_env, from_env, is_exploring, make_process, refuse_start, simulator_starts
from mcdist.tasks.running import Outcome, Run, carry_out

LEARNING_LIMIT = 1000  # steps, where the env has no limit and a poor policy might never end
FRESH_EPISODES = 100_000
HELD_OUT, ENOUGH_TO_HOLD_OUT = 5, 500  # a log's last fifth judges the policy
MAX_SAVED_ROUNDS = 10_000


@dataclass
class Scorer:
    """Judges policies on a table. `labels` gives the learner's label for each of the table's states."""

    process: Process
    gamma: float
    labels: list[str] | None = None

    def __post_init__(self) -> None:
        model = self.process.model
        try:
            self.best: np.ndarray | None = optimum(model, self.gamma).best
            self.optimal = self.value(optimal_policy(model, self.gamma, None))
        except McdistError:  # a loop pays for ever
            self.best, self.optimal = None, math.nan

    def rows(self, source: Source) -> np.ndarray:
        """The learner's row for each of the table's states, or -1."""
        if self.labels is None:
            return np.arange(len(self.process.starts))
        number = {label: row for row, label in enumerate(source.known)}
        return np.array([number.get(label, -1) for label in self.labels])

    def policy(self, learner: Learner) -> np.ndarray:
        greedy = learner.policy()
        return np.vstack([greedy, np.full(greedy.shape[1], 1 / greedy.shape[1])])[self.rows(learner.source)]

    def never_ends(self, policy: np.ndarray) -> bool:
        return bool(may_not_end(self.process.model, policy)[self.process.starts > 0].any())

    def value(self, policy: np.ndarray) -> float:
        process = self.process
        return from_start(process.starts, policy_values(process.model, policy, self.gamma, process.max_steps).v)

    def wrong(self, policy: np.ndarray) -> np.ndarray | None:
        if self.best is None:
            return None
        return np.asarray(self.process.model.playable & self.best.any(axis=1) & ((policy > 0) & ~self.best).any(axis=1))


@dataclass
class Course:
    """Where to learn, and how to judge what was learned."""

    problem: Problem
    make_source: Callable[[str], tuple[Source, np.ndarray | None]]  # by method; with the starts, to focus them
    fresh: Callable[[Learner], tuple[Problem, int, int] | str]  # episodes not learned from, or why there are none
    episodes: int
    scorer: Scorer | None = None
    from_log: bool = False
    limited: bool = False  # episodes are cut where the env itself would go on


def _env_course(env: Env, about: dict[str, Any], settings: Settings) -> Course:
    own_limit, seed = settings.step_limit(env.max_steps), settings.seed
    may_loop = env.recurs if isinstance(env, Model) else True
    limit = LEARNING_LIMIT if own_limit is None and may_loop and settings.max_steps == "auto" else own_limit
    if isinstance(env, GymEnv) and not (env.discrete or env.state_of):
        raise McdistError(
            f"The observations of {env.name} are not discrete. Control needs env.state_of=module:function."
        )
    if limit is None and isinstance(env, Model) and may_loop:
        raise McdistError("A policy may loop for ever while it learns here, so control needs max_steps.")
    judged_start = None if is_exploring(settings.start) else settings.start

    def make_source(method: str) -> tuple[Source, np.ndarray | None]:
        start = "exploring" if method == "exploring_starts" else settings.start
        if isinstance(env, GymEnv):
            from mcdist.sources.stepped import SteppedSource

            refuse_start(env, start)
            anyhow = OpenPolicy.of("uniform", env.actions)
            return SteppedSource(
                env, anyhow, [anyhow if method == "off_policy" else None], seed, limit, True, False
            ), None
        uniform = env.space.uniform()
        targets = [uniform if method == "off_policy" else None]
        if isinstance(env, Simulator):
            from mcdist.sources.simulated import SimulatedSource

            starts = simulator_starts(env, start)
            return SimulatedSource(
                env, uniform, targets, seed, starts, is_exploring(start), limit, False, changing=True
            ), starts
        process = make_process(env, start, limit)
        return TableSource(process, uniform, targets, seed, changing=True), process.starts

    scorer = None
    if isinstance(env, Model):
        scorer = Scorer(
            make_process(env, "uniform" if judged_start is None and env.starts is None else judged_start, own_limit),
            settings.gamma,
        )
        judged_start = "uniform" if judged_start is None and env.starts is None else judged_start
    elif isinstance(env, GymEnv) and env.yardstick:
        scorer = Scorer(make_process(env.yardstick[0], None, own_limit), settings.gamma, env.yardstick[1])

    def fresh(learner: Learner) -> tuple[Problem, int, int] | str:
        if scorer and own_limit is None and scorer.never_ends(scorer.policy(learner)):
            return "The greedy policy never ends some of its episodes, so it has no value. Learn for longer."
        target = (
            _policy_rows(learner, True)
            if isinstance(env, GymEnv)
            else learner.policy() + ~env.space.available.any(axis=1, keepdims=True) / len(env.space.actions)
        )
        on_policy = Settings(
            target=target,
            start=judged_start,
            gamma=settings.gamma,
            max_steps=own_limit if scorer else limit,
            seed=seed,
            return_range=settings.return_range,
        )
        problem = from_env(env, about, on_policy, False)
        problem.source.measure()
        count = min(FRESH_EPISODES // (10 if problem.source.python else 1), max(settings.episodes_or() // 10, 1000))
        return problem, MAX_EPISODES, MAX_EPISODES + count  # the next run of the same seed

    source = make_source(settings.method)[0]
    origin = Origin(None if isinstance(env, GymEnv) else env.space, max_steps=limit)
    if isinstance(env, Model):
        assert isinstance(source, TableSource)
        origin.process, origin.exploring = source.process, source.process.exploring
    problem = Problem(source, about, {}, own_limit, origin)
    return Course(
        problem, make_source, fresh, settings.episodes_or(), scorer, limited=limit != own_limit and scorer is None
    )


def _log_course(given: Any, about: dict[str, Any], settings: Settings) -> Course:
    from mcdist.sources.log.source import LogSource, RowPolicy
    from mcdist.tasks.data import Data

    if settings.method != "off_policy" or settings.baseline:
        raise McdistError(
            f"method={settings.baseline or settings.method} chooses its own actions, so it cannot learn from data. Use method=off_policy."
        )
    data = Data(given, settings)
    log = data.stage([])
    if not log.has_states:
        raise McdistError("Control needs a state column in the log. Name it with columns.state=...")
    behavior, total = data.behavior(log), data.episodes(log.episodes)
    taught = total - total // HELD_OUT if total >= ENOUGH_TO_HOLD_OUT else total

    def make_source(_: str) -> tuple[Source, None]:
        return LogSource(log, behavior, [RowPolicy(log.space.uniform())], None), None

    def fresh(learner: Learner) -> tuple[Problem, int, int] | str:
        if taught == total:
            return f"The log has {total:,} episodes, and {ENOUGH_TO_HOLD_OUT} are needed to keep some back for judging the policy."
        seen = log.count / np.maximum(log.count.sum(axis=1, keepdims=True), 1)
        source = LogSource(log, behavior, [RowPolicy(np.where(learner.tried[:, None], learner.policy(), seen))], None)
        return (
            Problem(source, about, {"learned": Facts()}, estimated=data.estimated, unsupported=source.unsupported),
            taught,
            total,
        )

    notes = [
        *data.notes(log),
        *[f"The policy is learned from the first {taught:,} episodes, and judged on the rest."] * (taught < total),
    ]
    process = data.origin.process
    scorer = process and Scorer(process, settings.gamma)
    return Course(
        Problem(make_source("")[0], about, {}, notes=notes), make_source, fresh, taught, scorer, from_log=True
    )


def _listing(learner: Learner) -> tuple[Space, np.ndarray]:
    """The states in the order that a user expects, and the learner's row for each."""
    space = learner.source.space
    if not learner.source.python:
        return space, np.arange(len(space.states))
    states, number = sorted_labels("state", space.states.keys)
    return replace(space, states=states), np.argsort(number)


def _policy_rows(learner: Learner, with_fallback: bool) -> pa.Table:
    space, rows = _listing(learner)
    policy = learner.policy()[rows]
    if not with_fallback:
        return policy_table(policy, space)
    return policy_table(policy * learner.tried[rows, None], space, space.uniform()[0])


def _values(learner: Learner, scorer: Scorer | None) -> pa.Table:
    """Q with its counts. It has no error bars: the policy changed while it was averaged."""
    (space, rows), known = _listing(learner), learner.known
    count = known.records[:, COUNT].reshape(known.q.shape)[rows]
    exact, optimal = np.full(known.q.shape, np.nan), np.full(known.q.shape, np.nan)
    listed = count > 0
    if scorer:
        process, place = scorer.process, scorer.rows(learner.source)[::-1]  # where two share a row, the first stands
        q = policy_values(process.model, scorer.policy(learner), scorer.gamma, process.max_steps).q[::-1]
        exact[place[place >= 0]] = q[place >= 0]
        if scorer.best is not None:
            optimal[place[place >= 0]] = scorer.best[::-1][place >= 0]
        if scorer.labels is None:
            listed |= space.available & process.model.playable[:, None]
    state, action = np.nonzero(listed)
    cell = rows[state], action
    return pa.table({
        **space.states.take(state), **space.actions.take(action),
        "estimator": pa.repeat(METHODS[learner.rule.method], len(state)),
        "count": count[listed].astype(np.int64), "value": nullable(known.q[cell]), "stderr": pa.nulls(len(state), pa.float64()),
        "exact": nullable(exact[cell]), "greedy": learner.policy()[cell] == 1, "optimal": pa.array(optimal[cell] == 1, mask=np.isnan(optimal[cell])),
    })  # fmt: skip


def _looker(course: Course, method: str) -> Callable[[Learner], Any]:
    scorer = course.scorer
    # Solving a large table takes a while, so its curve has fewer points.
    spacing = 1.0 if scorer is None or course.from_log else 1.5 if len(scorer.process.model.reward) < 100_000 else 10.0

    def look(learner: Learner) -> dict[str, Any] | None:
        if learner.curve and learner.done < min(spacing * learner.curve[-1]["episodes"], course.episodes):
            return None
        point = {"method": method, "episodes": learner.done, "rounds": learner.rounds}
        point |= dict.fromkeys(("exact", "suboptimal_states", "sampled_return"))
        if scorer:
            wrong = scorer.wrong(policy := scorer.policy(learner))
            point |= {"exact": scorer.value(policy), "suboptimal_states": None if wrong is None else int(wrong.sum())}
        else:
            point["sampled_return"] = float(figures(learner.returns).value[0])
        return point

    return look


def _verdict(course: Course, learner: Learner, settings: Settings, run: Run) -> dict[str, Any]:
    scorer, last = course.scorer, learner.curve[-1]
    answer = {
        "method": last["method"], "episodes": course.episodes, "steps": learner.counts.steps, "truncated": learner.counts.truncated,
        "rounds": learner.rounds, "exact": last["exact"], "optimal": scorer and scorer.optimal,
        "suboptimal_states": last["suboptimal_states"], "never_ends": scorer and scorer.never_ends(scorer.policy(learner)),
        "max_steps": course.problem.max_steps, "fresh_episodes": 0, "guaranteed": None,
    }  # fmt: skip
    fresh = course.fresh(learner)
    if not isinstance(fresh, str):
        problem, begin, end = fresh
        plain = Settings(gamma=settings.gamma, return_range=settings.return_range)
        request = make_request(problem, plain)
        totals = tally_all(run, problem.source, request, begin, end)
        summary = Judge(problem, plain, request, 0).summary(totals)
        check_range(totals.counts, plain)
        if course.limited and totals.counts.truncated:
            answer["never_ends"] = True
            fresh = f"The greedy policy did not end {totals.counts.truncated:,} of {end - begin:,} fresh episodes within {LEARNING_LIMIT:,} steps. Learn for longer, or set max_steps."
        else:
            return answer | {
                "fresh_episodes": end - begin,
                "estimates": summary["estimates"],
                "guaranteed": summary["guaranteed"],
            }
    nothing = {"value": None, "stderr": None, "interval": None, "withheld": fresh, "assumes": None}
    return answer | {"estimates": dict.fromkeys(("ordinary", "weighted"), nothing)}


def _work(course: Course, settings: Settings, run: Run) -> Outcome:
    session, learners = run.session, []
    methods = [settings.method, *[settings.baseline] * (settings.baseline is not None)]
    for index, method in enumerate(map(str, methods)):
        source, starts = course.make_source(method)
        if not course.from_log:
            source.measure()
        focused = starts if settings.focus and index == 0 else None
        learners.append(Learner(source, make_rule(method, settings), settings, focused, _looker(course, method)))
    for learner, state in zip(learners, session.restored or (), strict=False):
        learner.restore(state)
    session.state = lambda: [learner.state() for learner in learners]
    for learner in learners:
        job = run.job(learner.source, Rollouts(learner.rule, course.scorer is None), saving=learner is learners[0])
        (learner.learn_from_log if course.from_log else learner.learn)(session, job, course.episodes)
    answer, *baselines = (_verdict(course, learner, settings, run) for learner in learners)
    if baselines:
        answer["baseline"] = baselines[0]
    kinds = {
        "method": pa.string(),
        "episodes": pa.int64(),
        "rounds": pa.int64(),
        "exact": pa.float64(),
        "suboptimal_states": pa.int64(),
        "sampled_return": pa.float64(),
    }
    curves = pa.Table.from_pylist(strict([point for learner in learners for point in learner.curve]), pa.schema(kinds))
    has_table = course.problem.origin.process is not None
    return answer, {
        "curves": curves,
        "values": _values(learners[0], course.scorer),
        "policy": _policy_rows(learners[0], not has_table),
    }


def control(given: Any, settings: Settings) -> Control:
    """Learn a policy on an env or, with method="off_policy", from a log."""
    chosen = [settings.target, settings.targets, settings.blend, settings.precision]
    if (
        any(x is not None for x in chosen)
        or settings.target_epsilon
        or settings.behavior_epsilon
        or settings.visits == "both"
    ):
        raise McdistError(
            "Control chooses its own policies: leave out target, targets, their epsilons, precision and visits=both. It explores by epsilon."
        )
    if settings.focus and settings.method != "exploring_starts":
        raise McdistError("focus moves exploring starts, so it needs method=exploring_starts.")
    if settings.save and settings.episodes_or() > MAX_SAVED_ROUNDS * (settings.round_size or math.inf):
        raise McdistError(f"Each round is saved as a file, and the limit is {MAX_SAVED_ROUNDS:,}. Raise round_size.")
    env, about = find_env(given)
    if env is not None and settings.behavior is not None:
        raise McdistError("Control chooses its own behavior: leave out behavior. It explores by epsilon.")
    course = _log_course(given, about, settings) if env is None else _env_course(env, about, settings)
    work = course.episodes * (MAX_SWEEPS if course.from_log else 2 if settings.baseline else 1)
    return carry_out(
        Control,
        course.problem,
        settings,
        work,
        ["curves", "values", "policy"],
        lambda run: _work(course, settings, run),
    )
