"""task=study: many independent runs, read at checkpoints and judged against the truth."""

import functools
import itertools
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.batch import Counts, Tally, Totals
from mcdist.estimators.doubly_robust import FIT_EPISODES
from mcdist.estimators.estimators import Request, Slot
from mcdist.estimators.gate import figures
from mcdist.estimators.moments import WIDTH, accumulate, new_records
from mcdist.estimators.tally import Tallier
from mcdist.io.locations import Location
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.results import Study
from mcdist.run.plan import Plan
from mcdist.run.worker import Reducer, SegmentReducer, Segments
from mcdist.settings import DEFAULT_EPISODES, MAX_EPISODES, Settings
from mcdist.store.spool import Spool
from mcdist.tasks.estimates import Judge, check_range, needs_whole_episodes, nullable
from mcdist.tasks.evaluate import fitting_request, log_spaced, make_request, with_q_hat
from mcdist.tasks.problem import Problem, find_env, from_env
from mcdist.tasks.running import Outcome, Run, carry_out

SEGMENTS = 1 << 15  # at most, in a shard
MAX_ROWS = 1 << 32
TRACED = 10  # runs that are drawn
RUNS, ERROR, SQUARE, FOURTH, GIVEN, COVERED, GUARANTEED = range(7)


@dataclass
class Readings(Segments):
    """Most tallies merge from segment to segment. Those of `afresh` start again for each checkpoint."""

    afresh: Request | None = None

    def __call__(self, source: Source) -> Reducer:
        return _ReadingsReducer(self, source, self.afresh) if self.afresh else super().__call__(source)

    @property
    def slots(self) -> list[Slot]:
        return [*self.request.slots, *(self.afresh.slots if self.afresh else ())]


class _ReadingsReducer(SegmentReducer):
    def __init__(self, segments: Segments, source: Source, afresh: Request) -> None:
        super().__init__(segments, source)
        self.afresh, self.scratch = afresh, Scratch()

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        super().begin(shard, snapshot)
        ends = self.tallier.ends
        self.checkpoints = ends[np.isin((ends - 1) % self.source.run_length + 1, self.segments.marks)]

    def _totals(self, request: Request, first: int, stop: int) -> Totals:
        tallier, totals = (
            Tallier(request, self.source.policy, self.source.run_length, self.scratch),
            Totals(request.slots),
        )
        tallier.begin(np.array([stop]))
        for block in self.source.blocks(Shard(first, stop - first), self.scratch):
            tallier.add(block)
        totals.add(tallier.finish())
        return totals

    def finish(self) -> Tally:
        records = np.zeros((len(self.afresh.slots), len(self.checkpoints), WIDTH))
        for i, stop in enumerate(self.checkpoints.tolist()):
            request, first = self.afresh, stop - 1 - (stop - 1) % self.source.run_length
            if fitting := fitting_request(request):
                fit = self._totals(fitting, first, min(stop, first + FIT_EPISODES))
                request = with_q_hat(request, fitting, fit, len(self.source.space.actions))
            totals = self._totals(request, first, stop)
            records[:, i] = [totals.summary(slot, request.gamma)[0] for slot in request.slots]
        tally = super().finish()
        tally.rows += [(self.checkpoints, rows) for rows in records]
        return tally


class Learner:
    def __init__(
        self, problem: Problem, settings: Settings, request: Request, readings: Readings, spool: Spool
    ) -> None:
        self.request, self.readings, self.spool, self.settings = request, readings, spool, settings
        self.length, self.position, self.counts = problem.source.run_length, 0, Counts()
        self.names = list(problem.facts)
        self.judges = [Judge(problem, settings, request, target) for target in range(len(self.names))]
        self.series = list(itertools.product(range(len(self.names)), request.estimators, request.visits))
        self.truths = [judge.facts.value if settings.truth is None else settings.truth for judge in self.judges]
        self.running = new_records(len(readings.request.slots))
        self.sums = np.zeros((len(self.series), 7, len(readings.marks)))
        # Errors are taken from the truth or, without one, from the first value seen.
        self.centres = np.array([np.nan if truth is None else truth for truth in self.truths])

    def merge(self, shard: Shard, tally: Tally) -> None:
        self.counts.add(tally.counts)
        ends, marks = tally.rows[0][0], self.readings.marks
        run, within = np.divmod(ends - 1, self.length)
        mark = np.searchsorted(marks, within + 1)
        kept, restarts = marks[mark] == within + 1, np.append(shard.first, ends[:-1]) % self.length == 0
        records: dict[Slot, np.ndarray] = {}
        for i, (slot, (_, rows)) in enumerate(zip(self.readings.slots, tally.rows, strict=True)):
            if i < len(self.running):
                accumulate(self.running[i], rows, restarts)
                rows = rows[: kept.sum()]  # only the last segment can stop short of a checkpoint
            records.setdefault(slot, rows)
        if kept.any():
            self._read(records, run[kept], mark[kept])
        self.position = shard.stop

    def _read(self, records: dict[Slot, np.ndarray], run: np.ndarray, mark: np.ndarray) -> None:
        request, (values, errors) = self.request, np.empty((2, len(run), len(self.series)))
        for target, judge in enumerate(self.judges):
            weighted = records[request.weights(target, "start")]
            weights, bounds = figures(weighted), judge.guaranteed(weighted)
            for column, (_, name, visits) in ((i, s) for i, s in enumerate(self.series) if s[0] == target):
                slot = request.slot(target, "start", name, visits)
                reading = judge.read(slot, records[slot], weights, self.counts)
                values[:, column], errors[:, column] = value, stderr = reading.value, reading.stderr
                value = np.nan_to_num(value, posinf=np.inf, neginf=-np.inf)  # the book counts no estimate as 0
                if np.isnan(self.centres[target]):
                    self.centres[target] = value[0]
                truth = self.centres[target]
                error, slack = value - truth, 1e-12 * abs(truth)
                inside = (
                    np.nan * error
                    if bounds is None
                    else (bounds[:, 0] - slack <= truth) & (truth <= bounds[:, 1] + slack)
                )
                with np.errstate(over="ignore"):
                    square = error * error
                    terms = (
                        None,
                        error,
                        square,
                        square * square,
                        stderr >= 0,
                        np.abs(error) <= reading.quantile * stderr + slack,
                        inside,
                    )
                for field, term in enumerate(terms):
                    self.sums[column, field] += np.bincount(mark, term, len(self.readings.marks))
        width = len(self.series)
        columns = {
            "run": np.repeat(run, width),
            **self._labels(np.tile(np.arange(width), len(run))),
            "episodes": np.repeat(self.readings.marks[mark], width),
            "value": nullable(values.ravel()),
            "stderr": nullable(errors.ravel()),
        }
        self.spool.add(pa.record_batch(columns))

    @functools.cached_property
    def _codes(self) -> dict[str, tuple[np.ndarray, Any]]:
        """For each column that names a series: its code by series, and the names."""
        target, estimator, visits = zip(*self.series, strict=True)
        names = {"estimator": estimator, "visits": visits}
        if self.settings.targets is not None or self.settings.blend is not None:
            names["target"] = tuple(self.names[t] for t in target)
        coded = {name: pa.array(values).dictionary_encode() for name, values in names.items()}
        return {name: (np.asarray(column.indices), column.dictionary) for name, column in coded.items()}

    def _labels(self, series: np.ndarray) -> dict[str, Any]:
        return {
            name: pa.DictionaryArray.from_arrays(codes.take(series), names, safe=False)
            for name, (codes, names) in self._codes.items()
        }

    def curves(self) -> pa.Table:
        sums, marks = self.sums.transpose(1, 0, 2), self.readings.marks
        runs, judged = sums[RUNS], np.array([[np.nan if self.truths[t] is None else 1.0] for t, _, _ in self.series])
        with np.errstate(all="ignore"):
            bias, mse = sums[ERROR] / runs, sums[SQUARE] / runs
            variance = np.maximum(mse - bias**2, 0) * runs / (runs - 1)
            numbers = {
                "bias": bias * judged,
                "bias_stderr": np.sqrt(variance / runs),
                "variance": variance,
                "mse": mse * judged,
                "mse_stderr": np.sqrt(np.maximum(sums[FOURTH] / runs - mse**2, 0) / (runs - 1)) * judged,
                "coverage": sums[COVERED] / sums[GIVEN] * judged,
                "withheld_share": 1 - sums[GIVEN] / runs,
                "given_and_wrong": (sums[GIVEN] - sums[COVERED]) / runs * judged,
                "guaranteed_coverage": sums[GUARANTEED] / runs * judged,
            }
        labels = {
            k: v.dictionary_decode()
            for k, v in self._labels(np.repeat(np.arange(len(self.series)), len(marks))).items()
        }
        return pa.table(
            {
                **labels,
                "episodes": np.tile(marks, len(self.series)),
                **{k: nullable(v.ravel()) for k, v in numbers.items()},
            }
        )

    def state(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("position", "running", "sums", "centres")}
        return {"arrays": arrays, "counts": vars(self.counts), "parts": self.spool.flush()}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state["arrays"])
        self.counts, self.spool.parts = Counts(**state["counts"]), state["parts"]


def _work(problem: Problem, settings: Settings, request: Request, marks: np.ndarray, run: Run) -> Outcome:
    source, session = problem.source, run.session
    afresh = tuple(name for name in request.estimators if needs_whole_episodes(request, name))
    merged = replace(request, estimators=tuple(name for name in request.estimators if name not in afresh))
    readings = Readings(merged, marks, replace(request, estimators=afresh) if afresh else None)
    temporary = None if run.folder else tempfile.TemporaryDirectory(prefix="mcdist-")
    spool = Spool(run.folder.state if run.folder else Location.of(temporary.name), [], temporary)  # type: ignore[union-attr]
    learner = Learner(problem, settings, request, readings, spool)
    if session.restored:
        learner.restore(session.restored)
    session.state = learner.state
    most = max((SEGMENTS >> 7 * bool(afresh)) * source.run_length // len(marks), 1)
    plan = Plan.of(source, 0, settings.runs * source.run_length, settings.shard_size, most=most)
    for shard, tally in session.tallies(run.job(source, readings), plan, learner.position):
        learner.merge(shard, tally)
        check_range(learner.counts, settings)
    facts, curves = learner.judges[0].facts, learner.curves()
    answer = {
        "exact": learner.truths[0],
        "runs": settings.runs,
        "episodes": source.run_length,
        "steps": learner.counts.steps,
        "truncated": learner.counts.truncated,
        "max_steps": problem.max_steps,
        "target": learner.names[0],
        "truths": dict(zip(learner.names, learner.truths, strict=True)),
        "variance": facts.variances and {k: v for k, v in facts.variances._asdict().items() if k in request.estimators},
        "final": curves.filter(np.asarray(curves["episodes"]) == source.run_length).to_pylist(),
        "notes": ["There is no table, so bias, error and coverage need truth=VALUE."] * (learner.truths[0] is None),
    }
    traced = []
    for part in spool.tables():
        traced.append(part.filter(np.asarray(part["run"]) < TRACED))
        if len(traced[-1]) < len(part):
            break
    return answer, {"curves": curves, "runs": spool, "traces": pa.concat_tables(traced)}


def study(given: Any, settings: Settings) -> Study:
    """Repeat an evaluation `runs` times, for its bias, variance, error and coverage against n."""
    env, about = find_env(given)
    if env is None:
        raise McdistError("A study draws fresh runs, so it needs an env, not data.")
    if settings.values != "start" or settings.precision:
        raise McdistError("A study reads the start value at fixed checkpoints: leave out values and precision.")
    length = settings.episodes_or(int(max(settings.checkpoints or [DEFAULT_EPISODES])))
    if settings.checkpoints:
        marks = np.array([*(n for n in settings.checkpoints if n < length), length], np.int64)
    elif settings.runs <= TRACED:
        marks = log_spaced(length, 50)
    else:
        marks = np.array(sorted({length} | {n for e in range(15) for k in (1, 2, 5) if (n := k * 10**e) < length}))
    if settings.runs * length > MAX_EPISODES or settings.runs * len(marks) > MAX_ROWS:
        raise McdistError(f"A study is limited to {MAX_EPISODES:,} episodes and {MAX_ROWS:,} readings in all.")
    problem = from_env(env, about, settings, False)
    request = make_request(problem, settings)
    problem.source.measure(settings.by_visit)
    problem.source.run_length = length
    work = functools.partial(_work, problem, settings, request, marks)
    return carry_out(Study, problem, settings, settings.runs * length, ["curves", "runs", "traces"], work)
