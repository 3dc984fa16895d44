"""task=evaluate: the value of one or more targets, from one pass over the episodes."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import CheckFailed
from mcdist.estimators.base import Slot
from mcdist.estimators.control_variates import ControlVariates
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.guaranteed import ANY_STOP, AnyStop, PlannedStop, StopAtPrecision
from mcdist.estimators.kinds import BUILT_IN
from mcdist.estimators.tallies.averages import StartMoments
from mcdist.io.locations import Location
from mcdist.problems.base import Problem
from mcdist.problems.env import EnvProblem
from mcdist.problems.scenarios import policies_in
from mcdist.problems.together import number_states
from mcdist.results.estimates import Interval
from mcdist.results.tasks import Evaluation
from mcdist.run.plan import Plan
from mcdist.run.tallying import Tallying, log_spaced
from mcdist.run.totals import ShardResult, Totals
from mcdist.settings.checked import Settings
from mcdist.settings.groups import DEFAULT_EPISODES
from mcdist.store import released
from mcdist.store.spool import Spool
from mcdist.tasks.estimating.differences import guaranteed_difference, intervals_for_precision
from mcdist.tasks.estimating.preparing import prepare
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import Target, check_range, given, targets_of
from mcdist.tasks.evaluate import per_episode, tables
from mcdist.tasks.evaluate.answer import Answer
from mcdist.tasks.evaluate.diagnose import diagnose, diagnostic_request
from mcdist.tasks.evaluate.disagreement import poor_fit, with_disagreement
from mcdist.tasks.evaluate.paths import paths_table
from mcdist.tasks.evaluate.per_episode import EpisodeTable
from mcdist.tasks.evaluate.values import values_table
from mcdist.tasks.run import Run


def evaluate(problem: Problem, settings: Settings) -> Evaluation:
    result = _evaluated(problem, settings)
    if result.failed:
        raise CheckFailed(result.verdict, result)
    return result


def _evaluated(problem: Problem, settings: Settings) -> Evaluation:
    policies = policies_in(problem, settings.policies)
    sampling, questions, user_code = prepare(problem, policies, settings)
    if policies.reference is not None:
        questions = replace(questions, reference=policies.reference)
    if sampling.segments is not None:
        tables.check_segments(sampling.segments)
    questions = replace(questions, per_episode=per_episode.is_wanted(settings.estimates, sampling, problem.episodes))
    questions = replace(questions, diagnostics=diagnostic_request(questions, problem.episodes))
    names = _table_names(questions)
    with Run(Evaluation, problem, sampling, settings, problem.episodes, names, user_code) as run:
        if run.finished:
            return run.finished
        if released.lacks_metrics(run.session.restored):
            questions = replace(questions, metrics=(), per_episode=False)
            if isinstance(problem, EnvProblem) and settings.problem.episodes is None:  # then a million on any env
                problem = problem.changed(episodes=DEFAULT_EPISODES)
                run.episodes = DEFAULT_EPISODES
                run.session.progress.cover(0, DEFAULT_EPISODES)
        questions = questions.fitted(run.first_pass, policies.behavior)
        learner = EvaluationLearner(problem, questions, run.folder.state if run.folder else None)
        if settings.estimates.paths:  # first, so that a failure costs no long run
            learner.paths, notes = paths_table(problem, policies, settings.estimates)
            sampling.notes += notes
        learner.learn(run)
        sampling.caveats += learner.diagnose()
        return run.finish(learner.answer(), learner.tables())


def _table_names(questions: Questions) -> list[str]:
    """Those that a run may write."""
    settings, sampling = questions.settings, questions.sampling
    wanted = {
        "curves": True,
        "values": settings.values != "start",
        "returns": settings.quantiles,
        "unsupported": sampling.doubts and any(sampling.doubts.unsupported),
        "segments": settings.by,
        "per_episode": questions.per_episode,
        "paths": settings.paths,
        "snapshots": settings.values != "start",
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


class EvaluationLearner:
    """Merges the tallies. It keeps the start values at `marks`, and a copy of all at `stops`."""

    def __init__(self, problem: Problem, questions: Questions, scratch_folder: Location | None) -> None:
        sampling, settings = questions.sampling, questions.settings
        self.problem, self.sampling, self.questions, self.settings = problem, sampling, questions, settings
        self.source = sampling.source
        self.totals = Totals(questions.request)
        self.position = 0
        self.marks = log_spaced(problem.episodes, 10)
        self.stops = [n for n in settings.checkpoints or () if n < problem.episodes]
        if settings.values == "start":
            self.marks = np.union1d(self.marks, self.stops).astype(np.int64)
            self.stops = []
        by_stretch = (slot for slot, tally in self.totals.tallies.items() if isinstance(tally, StartMoments))
        self.history: dict[Slot, list[np.ndarray]] = {slot: [] for slot in by_stretch}
        self.snapshots: list[dict[str, Any]] = []
        self.paths: pa.Table | None = None
        self.episodes = EpisodeTable(questions, Spool(scratch_folder)) if questions.per_episode else None
        # Where the differences are from one of the targets, `precision` applies to them.
        is_a_target = questions.reference not in (None, questions.behavior)
        self.compares_targets = is_a_target and questions.targets > 1
        self._ask(questions)

    def _ask(self, questions: Questions) -> None:
        """Make the targets, which read the tallies as these questions say."""
        self.questions = questions
        self.targets = targets_of(self.sampling, questions, self.settings, self._stop())
        targets = list(self.targets.values())
        behavior = targets[0].unsolved(number=len(questions.on_policy) - 1)
        self.reference = None if questions.reference is None else [*targets, behavior][questions.reference]

    def _stop(self) -> AnyStop:
        questions, precision, exact = self.questions, self.settings.precision, self.sampling.exact.values()
        if self.problem.stored and not self.sampling.origin.planned:
            return ANY_STOP
        if precision is None:
            return PlannedStop()
        if any(each.variances and np.isinf(each.variances.weight_square) for each in exact):
            return ANY_STOP  # bets cannot be aimed by a variance that is infinite
        paired = (questions.difference(number, WEIGHTED) in self.totals.tallies for number in range(len(exact)))
        if self.compares_targets and not any(paired):
            precision /= 2  # a difference is as wide as its two intervals together
        return StopAtPrecision(precision, self.problem.episodes, self.history)

    def learn(self, run: Run[Evaluation]) -> None:
        source, precision, shard_size = self.source, self.settings.precision, run.settings.execution.shard_size
        job = run.job(source, Tallying(self.questions.request, self.marks))
        run.session.follow(self, job)
        cells = 0 if self.settings.values == "start" else source.numbering.pairs
        most = self.episodes.most_episodes if self.episodes else None
        plan = Plan.of(
            source, 0, run.episodes, shard_size, cells=cells, fine=bool(precision), stops=self.stops, most=most
        )
        for shard, result in run.session.results(job, plan, self.position):
            if shard.stop == run.episodes:
                source.close()  # a large table's sampler makes room for the last merge
            self.merge(result)
            if precision and self.half_width() < precision:
                break

    def merge(self, result: ShardResult) -> None:
        self.totals.merge(result, number_states(self.source, result.notes))
        check_range(self.totals.counts, self.settings.return_range)
        ends = result.parts[0].keys
        self.position = int(ends[-1])
        marked = np.isin(ends, self.marks, kind="sort")
        for slot, part in zip(self.questions.request.slots, result.parts, strict=True):
            if slot in self.history and marked.any():
                self.history[slot].append(part.records[marked])
        if self.episodes:
            self.episodes.add(result)
        if self.position in self.stops:
            self.snapshots.append(copy.deepcopy(self.totals.state()))

    def diagnose(self) -> list[str]:
        """Test a log whose episodes have all been merged. Returns what the verdict must add."""
        doubts, totals = self.sampling.doubts, self.totals
        if doubts is None or not totals.counts.episodes:
            return []
        diagnoses, caveats = diagnose(self.questions, totals)
        self._ask(replace(self.questions, diagnoses=diagnoses))
        if doubts.modelled:
            return caveats + [line for name, target in self.targets.items() for line in poor_fit(name, target, totals)]
        diagnoses = {each.number: with_disagreement(each, self.reference, totals) for each in self.targets.values()}
        self._ask(replace(self.questions, diagnoses=diagnoses))
        return caveats

    def half_width(self) -> float:
        """Of the widest guaranteed interval or, without those, approximate one."""
        intervals = [ends for target in self.targets.values() for ends in self._intervals(target)]
        return max(math.inf if ends is None else (ends[1] - ends[0]) / 2 for ends in intervals)

    def _intervals(self, target: Target) -> list[Interval | None]:
        totals, other = self.totals, self.reference if self.compares_targets else None
        sure = guaranteed_difference(target, other, totals) if other else given(target.guaranteed(totals))
        is_of_return = any(estimator.name in BUILT_IN for estimator in self.questions.estimators)
        if sure and is_of_return and not self.settings.known_means:  # control variates narrow only the other kind
            return [sure]
        if self.settings.known_means:
            target = target.only(ControlVariates.name)
        if other:
            return [] if target.number == other.number else intervals_for_precision(target, other, totals)
        return [estimate.interval for estimate in target.estimates(totals).values()]

    def state(self) -> dict[str, Any]:
        return {
            "position": self.position,
            "totals": self.totals.state(),
            "known": [player.numbering.names for player in self.source.players],
            "snapshots": self.snapshots,
            "episode_rows": self.episodes.spool.flush() if self.episodes else [],
            "history": [[np.concatenate(rows)] if rows else [] for rows in self.history.values()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.position, self.snapshots = state["position"], state["snapshots"]
        self.totals.restore(state["totals"])
        if self.episodes:
            self.episodes.spool.parts = state["episode_rows"]
        self.history.update(zip(self.history, state["history"], strict=False))  # format 1 may end in a spare
        for player, names in zip(self.source.players, state["known"], strict=False):  # format 1 lists none
            player.numbering.restore(names)

    def answer(self) -> Evaluation:
        answer = Answer(self.problem, self.questions, self.totals, self.targets, self.reference).evaluation()
        if goal := self.settings.precision:
            half_width = self.half_width()
            answer.precision = {"half_width": half_width, "reached": half_width < goal}
        return answer

    def tables(self) -> dict[str, Callable[[], pa.Table] | Spool]:
        makers: dict[str, Callable[[], pa.Table] | Spool] = {
            "curves": lambda: self._by_target(tables.curves_table, self.totals, self._whole_history()),
            "values": lambda: self._by_target(values_table, self.totals),
            "returns": lambda: self._by_target(tables.returns_table, self.totals),
            "unsupported": lambda: tables.unsupported_table(self.sampling),
            "paths": lambda: self.paths,
            "snapshots": lambda: pa.concat_tables(map(self._snapshot, self.snapshots)),
        }
        if (segments := self.sampling.segments) is not None:
            makers["segments"] = lambda: tables.segments_table(self.targets, self.reference, self.totals, segments)
        if self.episodes:
            makers["per_episode"] = self.episodes.spool
        names = _table_names(self.questions)
        return {name: makers[name] for name in names if name != "snapshots" or self.snapshots}

    def _by_target(self, make: Callable[..., pa.Table], *arguments: object) -> pa.Table:
        parts = []
        for name, target in self.targets.items():
            table = make(target, *arguments)
            parts.append(table.append_column("target", pa.repeat(name, len(table))) if self.reference else table)
        return pa.concat_tables(parts)

    def _snapshot(self, state: dict[str, Any]) -> pa.Table:
        totals = Totals(self.questions.request).restore(state)
        table = self._by_target(values_table, totals)
        return table.append_column("episodes", pa.repeat(totals.counts.episodes, len(table)))

    def _whole_history(self) -> dict[Slot, np.ndarray]:
        if self.position in self.marks:
            return {slot: np.concatenate(rows) for slot, rows in self.history.items()}
        return {slot: np.concatenate([*rows, self.totals[slot]]) for slot, rows in self.history.items()}
