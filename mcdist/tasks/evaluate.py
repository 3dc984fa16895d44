"""task=evaluate: the value of one or more targets, from one pass over the episodes."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators import doubly_robust
from mcdist.estimators.batch import Tally, Totals
from mcdist.estimators.estimators import BY_STEP, Request, Slot
from mcdist.estimators.gate import figures
from mcdist.estimators.moments import accumulate
from mcdist.exact.values import policy_values
from mcdist.problems.source import Source
from mcdist.results import Evaluation
from mcdist.run.plan import Plan
from mcdist.run.worker import Segments
from mcdist.settings import Settings
from mcdist.tasks.estimates import Judge, check_range, nullable
from mcdist.tasks.problem import Problem, find_env, from_env
from mcdist.tasks.running import Outcome, Run, carry_out

NO_MARKS = np.zeros(0, np.int64)


def log_spaced(last: int, per_decade: int) -> np.ndarray:
    marks = np.round(10 ** (np.arange(per_decade * math.log10(last)) / per_decade)).astype(np.int64)
    return np.unique(np.append(marks[marks < last], last))


def make_request(problem: Problem, settings: Settings, paired: bool = False) -> Request:
    source, visits = problem.source, ("first", "every") if settings.visits == "both" else (settings.visits or "first",)
    if BY_STEP in settings.estimators and (settings.values != "start" or visits != ("first",) or settings.step_size):
        raise McdistError(f"{BY_STEP} is defined only for values=start and visits=first, without step_size.")
    if "every" in visits and settings.values == "start" and source.recurs and source.start_state is None:
        raise McdistError("visits=every averages the visits to one state. Give start=STATE, or values=states.")
    request = Request(
        estimators=tuple(settings.estimators),
        on_policy=source.on_policy,
        gamma=settings.gamma,
        values=settings.values,
        visits=visits,
        step_size=settings.step_size,
        recurs=source.recurs,
        start_state=source.start_state,
        paired=paired,
        extremes=settings.return_range is not None or any(problem.unsupported or ()),
    )
    if "doubly_robust" not in settings.estimators or settings.q_hat == "fitted":
        return request
    tables = [np.zeros((1, len(source.space.actions)))] * len(problem.facts)
    if settings.q_hat == "exact":
        if (process := problem.origin.process) is None:
            raise McdistError("q_hat=exact needs a table of the problem.")
        tables = [
            policy_values(process.model, source.policy(t), settings.gamma, problem.max_steps).q
            for t in range(len(tables))
        ]
    return replace(request, q_hat=tuple(np.nan_to_num(np.stack([q, q])) for q in tables))


def fitting_request(request: Request) -> Request | None:
    """What to tally for doubly robust's table, if one is still to be fitted."""
    if "doubly_robust" not in request.estimators or request.q_hat:
        return None
    return Request(
        on_policy=request.on_policy, gamma=request.gamma, values="actions", recurs=request.recurs, folds=True
    )


def with_q_hat(request: Request, fitting: Request, totals: Totals, actions: int) -> Request:
    slots = [fitting.weights(target, "cells") for target in range(len(request.on_policy))]
    return replace(request, q_hat=tuple(doubly_robust.fitted(totals.records[slot], actions) for slot in slots))


def renumbered(source: Source, request: Request, tally: Tally) -> Tally:
    """Cells in the learner's numbering of states."""
    if (number := source.adopt(tally.notes)) is not None:
        width = (len(source.space.actions) if request.values == "actions" else 1) * (1 + request.folds)
        for slot, (keys, _) in zip(request.slots, tally.rows, strict=True):
            if slot.scope == "cells":
                keys[:] = number[keys // width] * width + keys % width
    return tally


def tally_all(run: Run, source: Source, request: Request, begin: int, end: int) -> Totals:
    """A side pass, short enough to be done again on resuming."""
    totals, job = Totals(request.slots), run.job(source, Segments(request, NO_MARKS), saving=False)
    for _, tally in run.session.tallies(job, Plan.of(source, begin, end, None), counted=False):
        totals.add(renumbered(source, request, tally))
    return totals


class Learner:
    def __init__(self, problem: Problem, settings: Settings, request: Request, marks: np.ndarray) -> None:
        self.source, self.request, self.marks, self.position = problem.source, request, set(marks.tolist()), 0
        self.totals = Totals(request.slots)
        self.judges = {name: Judge(problem, settings, request, target) for target, name in enumerate(problem.facts)}
        self.history: dict[Slot, list[np.ndarray]] = {
            s: [] for s in request.slots if (s.kind, s.scope) == ("moments", "start")
        }
        self.snapshots: list[dict[str, Any]] = []

    def merge(self, tally: Tally) -> None:
        self.totals.counts.add(tally.counts)
        ends = tally.rows[0][0]
        self.position, marked = int(ends[-1]), [i for i, end in enumerate(ends.tolist()) if end in self.marks]
        for slot, (keys, records) in zip(
            self.request.slots, renumbered(self.source, self.request, tally).rows, strict=True
        ):
            if slot in self.history:
                accumulate(self.totals.records[slot][0], records, np.zeros(len(keys), bool))
                if marked:
                    self.history[slot].append(records[marked])
            else:
                self.totals.merge(slot, keys, records)

    def state(self) -> dict[str, Any]:
        return {
            "position": self.position,
            "totals": self.totals.state(),
            "known": self.source.known,
            "snapshots": self.snapshots,
            "history": [[np.concatenate(rows)] if rows else [] for rows in self.history.values()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.position, self.snapshots = state["position"], state["snapshots"]
        self.totals.restore(state["totals"])
        self.history = dict(zip(self.history, state["history"], strict=True))
        self.source.adopt({"known": 0, "met": state["known"]})

    def _by_target(self, tables: Iterable[tuple[str, pa.Table]], several: bool) -> pa.Table:
        return pa.concat_tables(
            t.append_column("target", pa.repeat(name, len(t))) if several else t for name, t in tables
        )

    def values(self, totals: Totals) -> pa.Table:
        return self._by_target(
            ((name, judge.table(totals)) for name, judge in self.judges.items()), self.request.paired
        )

    def earlier_values(self) -> Iterator[pa.Table]:
        for state in self.snapshots:
            (totals := Totals(self.request.slots)).restore(state)
            table = self.values(totals)
            yield table.append_column("episodes", pa.repeat(totals.counts.episodes, len(table)))

    def curves(self) -> pa.Table:
        return self._by_target(itertools.chain(*map(self._curves, self.judges.items())), self.request.paired)

    def _curves(self, target: tuple[str, Judge]) -> Iterator[tuple[str, pa.Table]]:
        (name, judge), request = target, self.request
        last = [] if self.position in self.marks else [self.totals.records]
        history = {slot: np.concatenate([*rows, *(r[slot] for r in last)]) for slot, rows in self.history.items()}
        weighted = history[request.weights(judge.target, "start")]
        weights, bounds = figures(weighted), judge.guaranteed(weighted)
        low, high = np.full((2, len(weighted)), np.nan) if bounds is None else bounds.T
        for estimator in request.estimators:
            slot = request.slot(judge.target, "start", estimator, request.visits[0])
            rows = slice(None if slot in history else -1, None)  # the others are read only at the end
            reading = (
                judge.read(slot, history[slot], weights, self.totals.counts)
                if slot in history
                else judge.starts(self.totals)[estimator]
            )
            numbers = {
                "value": reading.value,
                "stderr": reading.stderr,
                "guaranteed_low": low[rows],
                "guaranteed_high": high[rows],
            }
            columns = {
                "estimator": pa.repeat(estimator, len(reading.value)),
                "episodes": weights.count[rows].astype(np.int64),
            }
            yield name, pa.table({**columns, **{key: nullable(x) for key, x in numbers.items()}})


def _work(problem: Problem, settings: Settings, request: Request, episodes: int, run: Run) -> Outcome:
    source, session = problem.source, run.session
    if fitting := fitting_request(request):
        totals = tally_all(run, source, fitting, 0, min(episodes, doubly_robust.FIT_EPISODES))
        request = with_q_hat(request, fitting, totals, len(source.space.actions))
    stops = [int(n) for n in settings.checkpoints or () if n < episodes] if settings.values != "start" else []
    marks = log_spaced(episodes, 10)
    learner = Learner(problem, settings, request, marks)
    if session.restored:
        learner.restore(session.restored)
    session.state = learner.state

    def half_width() -> float:
        return max(judge.half_width(learner.totals) for judge in learner.judges.values())

    cells = 0 if settings.values == "start" or source.python else source.space.available.size
    plan = Plan.of(source, 0, episodes, settings.shard_size, cells=cells, fine=bool(settings.precision), stops=stops)
    for _, tally in session.tallies(run.job(source, Segments(request, marks)), plan, learner.position):
        learner.merge(tally)
        check_range(learner.totals.counts, settings)
        if learner.position in stops:
            state = learner.totals.state()
            learner.snapshots.append({"counts": dict(state["counts"]), "records": [r.copy() for r in state["records"]]})
        if settings.precision and half_width() < settings.precision:
            break
    answer, tables = _answer(problem, settings, learner), {"curves": learner.curves}
    if settings.precision:
        answer["precision"] = {"half_width": half_width(), "reached": half_width() < settings.precision}
    if settings.values != "start":
        tables["values"] = lambda: learner.values(learner.totals)
    if learner.snapshots:
        tables["snapshots"] = lambda: pa.concat_tables(learner.earlier_values())
    return answer, tables


def _answer(problem: Problem, settings: Settings, learner: Learner) -> dict[str, Any]:
    totals, request, counts = learner.totals, learner.request, learner.totals.counts
    summaries = {name: judge.summary(totals) for name, judge in learner.judges.items()}
    name, judge = next(iter(learner.judges.items()))
    answer = {
        "episodes": counts.episodes, "steps": counts.steps, "truncated": counts.truncated,
        "truncated_share": counts.truncated / counts.episodes, "max_steps": problem.max_steps,
        "target": name, **summaries[name], "behavior_estimated": problem.estimated, "notes": [],
        "horizon": problem.horizon,
    }  # fmt: skip
    if request.paired:
        base = judge.behavior(totals)
        answer["behavior"] = judge.estimate(base.value[0], base.error[0], base.quantile, base.withheld(0))
        answer["targets"] = {name: summaries[name] | judge.difference(totals) for name, judge in learner.judges.items()}
    if settings.visits == "every" and request.recurs and request.start_state is None:
        answer["notes"].append(
            "Episodes start in several states, so the start value takes first visits; the table takes every visit."
        )
    return answer


def evaluate(given: Any, settings: Settings) -> Evaluation:
    """Estimate a policy's value from an env, saved episodes, or a log (a path or a data frame)."""
    if settings.visits == "both":
        raise McdistError("visits=both is for task=study. Choose first or every.")
    env, about = find_env(given)
    paired = settings.targets is not None or settings.blend is not None
    if env is None:
        from mcdist.tasks.data import Data

        problem = Data(given, settings).problem(about, paired)
    else:
        problem = from_env(env, about, settings, paired)
    request, episodes = make_request(problem, settings, paired), problem.episodes or settings.episodes_or()
    if env is not None:
        problem.source.measure(settings.by_visit)
    tables = ["curves", *["values", "snapshots"] * (settings.values != "start")]
    return carry_out(
        Evaluation, problem, settings, episodes, tables, lambda run: _work(problem, settings, request, episodes, run)
    )
