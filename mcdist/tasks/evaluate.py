"""task=evaluate: the value of one or more targets, from one pass over the episodes."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.gate import figures
from mcdist.estimators.guaranteed import AnyStop, PlannedStop, StopAtPrecision
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.kinds import any_own, recognise_estimators
from mcdist.estimators.request import Request
from mcdist.estimators.sample import FirstPass, take_sample
from mcdist.estimators.totals import ShardResult, Totals
from mcdist.policies.roles import Policies, choose_policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.together import number_states, sampling_of
from mcdist.results.estimates import Comparison, TargetValue
from mcdist.results.tasks import Evaluation
from mcdist.run.plan import Plan
from mcdist.run.tallying import Tallying
from mcdist.settings.groups import EstimateSettings, Settings
from mcdist.tasks.differences import behavior_of, decide, differences, guaranteed_difference
from mcdist.tasks.quantiles import quantiles, returns_table
from mcdist.tasks.run import Run
from mcdist.tasks.segments import check_segments, segments_table
from mcdist.tasks.targets import Target, check_range, make_request, needs_of, nullable, targets_of
from mcdist.tasks.unsupported import is_unsupported, offers, unsupported_table
from mcdist.tasks.values import values_table


def evaluate(problem: Problem, settings: Settings) -> Evaluation:
    estimates = settings.estimates
    estimators = recognise_estimators(estimates.estimators)
    policies = choose_policies(problem, settings.policies)
    saving = settings.output.save is not None
    sampling = sampling_of(problem, policies, needs_of(estimates, estimators, saving), saving)
    request = make_request(sampling, estimators, estimates, settings.problem.gamma, policies.reference)
    source, episodes, has_table = sampling.source, problem.episodes, estimates.values != "start"
    if estimates.by:
        check_segments(source)

    tables = table_names(sampling, estimates)
    user_code = policies.run_user_code or any_own(estimators) or settings.policies.features is not None
    with Run(Evaluation, problem, sampling, settings, episodes, tables, user_code) as run:
        if run.finished:
            return run.finished
        request = fit(request, policies, run.first_pass)
        learner = EvaluationLearner(sampling, request, estimates, problem)
        job = run.job(source, Tallying(request, learner.marks))
        run.session.follow(learner, job)
        cells, fine = source.pairs if has_table else 0, estimates.precision is not None
        plan = Plan.of(source, 0, episodes, settings.execution.shard_size, cells=cells, fine=fine, stops=learner.stops)
        for _, result in run.session.results(job, plan, learner.position):
            learner.merge(result)
            if estimates.precision and learner.half_width() < estimates.precision:
                break
        return run.finish(learner.answer(problem), learner.tables())


def table_names(sampling: Sampling, settings: EstimateSettings) -> list[str]:
    """Those that a run may write."""
    names = ["curves"] if settings.values == "start" else ["curves", "values", "snapshots"]
    further = {"returns": settings.quantiles, "segments": settings.by, "unsupported": is_unsupported(sampling)}
    return names + [name for name, is_wanted in further.items() if is_wanted]


def fit(request: Request, policies: Policies, first_pass: FirstPass) -> Request:
    """The behavior comes first, as the estimators' own passes need its probabilities."""
    policies.behavior.fit(lambda: take_sample(request, first_pass))
    return request.fitted(first_pass)


def log_spaced(last: int, per_decade: int) -> np.ndarray:
    marks = np.round(10 ** (np.arange(per_decade * math.log10(last)) / per_decade)).astype(np.int64)
    return np.unique(np.append(marks[marks < last], last))


class EvaluationLearner:
    """Merges the tallies. It keeps the start values at `marks`, and a copy of all at `stops`."""

    def __init__(self, sampling: Sampling, request: Request, settings: EstimateSettings, problem: Problem) -> None:
        self.sampling, self.source, self.request, self.settings = sampling, sampling.source, request, settings
        self.totals, self.position, episodes = Totals(request), 0, problem.episodes
        self.marks, self.stops = log_spaced(episodes, 10), [n for n in settings.checkpoints or () if n < episodes]
        if request.values == "start":
            self.marks, self.stops = np.union1d(self.marks, self.stops).astype(np.int64), []
        self.history: dict[Any, list[np.ndarray]] = {s: [] for s, t in self.totals.tallies.items() if t.by_segment}
        self.snapshots: list[dict[str, Any]] = []
        self.targets = targets_of(sampling, request, settings, self._stop(problem))

    @property
    def _compares_targets(self) -> bool:
        """Whether the differences are from one of the targets. `precision` then applies to them."""
        return self.request.reference is not None and self.request.reference < len(self.sampling.exact) > 1

    def _stop(self, problem: Problem) -> AnyStop:
        request, precision = self.request, self.settings.precision
        if problem.stored and not self.sampling.origin.planned:
            return AnyStop()
        if precision is None:
            return PlannedStop()
        if any(exact.variances and np.isinf(exact.variances.weight_square) for exact in self.sampling.exact.values()):
            return AnyStop()  # bets cannot be aimed by a variance that is infinite
        paired = (request.difference(number, WEIGHTED) in request.slots for number in range(len(self.sampling.exact)))
        if self._compares_targets and not any(paired):
            precision /= 2  # a difference is as wide as its two intervals together
        return StopAtPrecision(precision, problem.episodes, self.history)

    def merge(self, result: ShardResult) -> None:
        self.totals.merge(result, number_states(self.source, result.notes))
        check_range(self.totals.counts, self.settings.return_range)
        ends = result.parts[0].keys
        self.position, marked = int(ends[-1]), np.isin(ends, self.marks, kind="sort")
        for slot, part in zip(self.request.slots, result.parts, strict=True):
            if slot in self.history and marked.any():
                self.history[slot].append(part.records[marked])
        if self.position in self.stops:
            self.snapshots.append(copy.deepcopy(self.totals.state()))

    @property
    def reference(self) -> Target:
        """What differences are taken from."""
        targets = list(self.targets.values())
        return [*targets, behavior_of(targets[0])][self.request.reference or 0]

    def half_width(self) -> float:
        """Of the widest guaranteed interval or, without those, approximate one."""
        reference, intervals = self.reference, list[Any]()
        only_own = all(any_own([estimator]) for estimator in self.request.estimators)  # which nothing guarantees
        for target in self.targets.values():
            if not self._compares_targets:
                answer = target.value(self.totals)
                sure, estimates = answer.guaranteed, answer.estimates
            elif target is reference:
                continue
            else:
                sure = guaranteed_difference(target, reference, self.totals)
                estimates = differences(target, reference, self.totals)
            intervals += [sure] if sure and not only_own else [estimate.interval for estimate in estimates.values()]
        return max(math.inf if ends is None else (ends[1] - ends[0]) / 2 for ends in intervals)

    def _value(self, target: Target, minimize: bool) -> TargetValue:
        value = target.value(self.totals)
        if self.settings.quantiles:
            value.quantiles = quantiles(target, self.totals, self.settings.quantiles, minimize)
        return value

    def _comparison(self, target: Target, minimize: bool) -> Comparison:
        reference, totals = self.reference, self.totals
        comparison = Comparison(
            **vars(self._value(target, minimize)),
            difference=differences(target, reference, totals),
            guaranteed_difference=guaranteed_difference(target, reference, totals),
        )
        if target is not reference:
            among = sum(other is not reference for other in self.targets.values())
            comparison.verdict, comparison.episodes_needed = decide(target, reference, totals, among, minimize)
        return comparison

    def state(self) -> dict[str, Any]:
        return {
            "position": self.position,
            "totals": self.totals.state(),
            "known": [player.state_names for player in self.source.players],
            "snapshots": self.snapshots,
            "history": [[np.concatenate(rows)] if rows else [] for rows in self.history.values()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.position, self.snapshots = state["position"], state["snapshots"]
        self.totals.restore(state["totals"])
        self.history.update(zip(self.history, state["history"], strict=False))  # format 1 may end in a spare
        for player, names in zip(self.source.players, state["known"], strict=False):  # format 1 lists none
            player.number_states({"known": 0, "met": names})

    def answer(self, problem: Problem) -> Evaluation:
        totals, request, counts = self.totals, self.request, self.totals.counts
        if not counts.episodes:
            raise McdistError("columns.count is 0 in every row, so the log has no episodes.")
        name, first = next(iter(self.targets.items()))
        answer = Evaluation(
            **vars(self._value(first, problem.settings.minimize)),
            target=name,
            episodes=counts.episodes,
            steps=counts.steps,
            truncated=counts.truncated,
            truncated_share=counts.truncated / counts.episodes / len(self.source.players),
            max_steps=problem.max_steps,
            horizon=self.sampling.horizon,
            behavior_estimated=first.behavior_estimated,
        )
        if request.compared:
            answer.behavior = first.estimate("weighted", behavior_of(first).weighted(totals)).document
        if request.reference is not None:
            answer.compare_to = [*self.targets, None][request.reference]
            answer.targets = {
                name: self._comparison(target, problem.settings.minimize) for name, target in self.targets.items()
            }
        if self.settings.precision:
            answer.precision = {"half_width": self.half_width(), "reached": self.half_width() < self.settings.precision}
        if any(estimate.passes_cuts for estimate in answer.estimates.values()):
            answer.notes.append("Only model_based, and its difference, go on past the cuts. All else stops at them.")
        if sums := request.by_cluster(request.weights(0)):
            answer.clusters = len(totals[sums])
            answer.notes.append(f"Errors allow for {answer.clusters:,} clusters, under which none is guaranteed.")
        if "every" in request.visits and request.recurs and request.start_state is None:
            answer.notes.append(
                "Episodes start in several states, so the start value takes first visits; the table takes every visit."
            )
        for name, target in self.targets.items():
            if (bounds := target.guaranteed(totals)) is not None and np.isnan(bounds).any():
                answer.notes.append(f"No interval is guaranteed for {name}: its mean weight is too far from 1.")
        answer.notes += offers(self.sampling, self.targets, totals)
        return answer

    def tables(self) -> dict[str, Callable[[], pa.Table]]:
        tables = {"curves": lambda: self._by_target(self._curves)}
        if self.request.values != "start":
            tables["values"] = lambda: self._values(self.totals)
        if self.request.quantiles:
            tables["returns"] = lambda: self._by_target(lambda target: returns_table(target, self.totals))
        if is_unsupported(self.sampling):
            tables["unsupported"] = lambda: unsupported_table(self.sampling)
        if self.settings.by:
            reference = None if self.request.reference is None else self.reference
            tables["segments"] = lambda: segments_table(self.targets, reference, self.totals, self.source)
        if self.snapshots:
            tables["snapshots"] = lambda: pa.concat_tables(map(self._snapshot, self.snapshots))
        return tables

    def _by_target(self, make: Callable[[Target], pa.Table]) -> pa.Table:
        tables = {name: make(target) for name, target in self.targets.items()}
        if self.request.reference is not None:
            tables = {
                name: table.append_column("target", pa.repeat(name, len(table))) for name, table in tables.items()
            }
        return pa.concat_tables(tables.values())

    def _values(self, totals: Totals) -> pa.Table:
        return self._by_target(lambda target: values_table(target, totals))

    def _snapshot(self, state: dict[str, Any]) -> pa.Table:
        totals = Totals(self.request).restore(state)
        table = self._values(totals)
        return table.append_column("episodes", pa.repeat(totals.counts.episodes, len(table)))

    def _curves(self, target: Target) -> pa.Table:
        history = {slot: list(rows) for slot, rows in self.history.items()}
        for slot in history if self.position not in self.marks else ():
            history[slot].append(self.totals[slot])
        records = {slot: np.concatenate(rows) for slot, rows in history.items()}
        weights, bounds = figures(records[self.request.weights(target.number)]), target.guaranteed(records, ended=False)
        if bounds is None:
            bounds = np.full((len(weights.count), 2), np.nan)
        else:
            bounds[-1:] = target.guaranteed(self.totals)
        curves = []
        for name, slot in target.start_slots().items():
            if slot in records and not self.request.clustered:
                reading = target.read(self.totals, slot, records[slot], weights)
            else:
                reading = target.starts(self.totals)[name]  # which can be read only at the end
            last = slice(-len(reading.value), None)
            columns = {
                "estimator": pa.repeat(name, len(reading.value)),
                "episodes": weights.count[last].astype(np.int64),
                "value": nullable(reading.value),
                "stderr": nullable(reading.stderr),
                "guaranteed_low": nullable(bounds[last, 0]),
                "guaranteed_high": nullable(bounds[last, 1]),
            }
            curves.append(pa.table(columns))
        return pa.concat_tables(curves)
