"""task=study: many independent runs, read at checkpoints and judged against the truth."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.intervals.guaranteed import PlannedStop
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.tallies.averages import StartMoments
from mcdist.estimators.tallies.base import Part
from mcdist.policies.roles import choose_policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.source import Shard, Source
from mcdist.problems.together import number_states
from mcdist.results.tasks import Study
from mcdist.run.plan import Plan
from mcdist.run.tallying import Tallying, TallyReducer
from mcdist.run.totals import Counts, Request, ShardResult, Totals
from mcdist.run.worker import Reducer
from mcdist.settings.groups import DEFAULT_EPISODES, MAX_EPISODES, Settings
from mcdist.store.spool import Spool
from mcdist.tasks.evaluate import log_spaced
from mcdist.tasks.questions import Questions
from mcdist.tasks.run import Run
from mcdist.tasks.targets import check_range, nullable, prepare, targets_of

STRETCHES, AFRESH_STRETCHES = 1 << 15, 1 << 8  # at most, in a shard
MAX_READINGS = 1 << 32
TRACED = 10  # runs that are drawn
RUNS, ERROR, SQUARE, FOURTH, GIVEN, COVERED, GUARANTEED = range(7)  # sums over the runs


def study(problem: Problem, settings: Settings) -> Study:
    if problem.stored:
        raise McdistError("A study draws fresh runs, so it needs an env, not data.")
    marks = _checkpoints(settings)
    policies = replace(choose_policies(problem, settings.policies), compared=False)
    if len(policies.targets) > 1:
        settings.refuse(["truth"], "is one target's value, and there are several.")
    sampling, questions, user_code = prepare(problem, policies, settings)
    sampling.source.run_length = int(marks[-1])
    episodes = settings.study.runs * sampling.source.run_length
    with Run(Study, problem, sampling, settings, episodes, ["curves", "runs", "traces"], user_code) as run:
        if run.finished:
            return run.finished
        learner = StudyLearner(sampling, questions, marks, settings, Spool(run.folder.state if run.folder else None))
        learner.learn(run)
        return run.finish(*learner.answer(problem.max_steps))


def _checkpoints(settings: Settings) -> np.ndarray:
    """The last is a run's length."""
    given, runs = settings.estimates.checkpoints, settings.study.runs
    length = settings.problem.episodes or max(given or [DEFAULT_EPISODES])
    if given is None:
        usual = [digit * 10**power for power in range(15) for digit in (1, 2, 5)]
        given = log_spaced(length, 50).tolist() if runs <= TRACED else usual
    marks = np.array([*(n for n in given if n < length), length], np.int64)
    if runs * length > MAX_EPISODES or runs * len(marks) > MAX_READINGS:
        raise McdistError(f"A study is limited to {MAX_EPISODES:,} episodes and {MAX_READINGS:,} readings in all.")
    return marks


@dataclass
class Checkpointing(Tallying):
    """Most tallies merge from stretch to stretch. Those of `afresh` start again for each checkpoint."""

    afresh: Questions | None = None

    @classmethod
    def of(cls, questions: Questions, marks: np.ndarray) -> "Checkpointing":
        def merges(estimator: Estimator) -> bool:
            targets = range(len(questions.on_policy))
            return all(questions.slot(target, "start", estimator).estimator.by_stretch for target in targets)

        merged = replace(questions, estimators=tuple(filter(merges, questions.estimators)))
        afresh = tuple(itertools.filterfalse(merges, questions.estimators))
        return cls(merged.request, marks, replace(questions, estimators=afresh) if afresh else None)

    def __call__(self, source: Source) -> Reducer:
        return _AfreshReducer(self, source, self.afresh) if self.afresh else super().__call__(source)


class _AfreshReducer(TallyReducer):
    def __init__(self, tallying: Tallying, source: Source, afresh: Questions) -> None:
        super().__init__(tallying, source)
        self.afresh = afresh

    def _tally(self, first: int, length: int, request: Request, most: int = MAX_EPISODES) -> Totals:
        totals, count = Totals(request), min(length, most)
        totals.begin(np.array([first + count]))
        for block in self.source.blocks(Shard(first, count), self.scratch):
            totals.add(block, self.work)
        merged = Totals(request)
        merged.merge(totals.drain({}))
        return merged

    def finish(self, notes: dict[str, Any]) -> Any:
        lengths = (self.ends - 1) % self.source.run_length + 1
        at_checkpoint = np.isin(lengths, self.tallying.marks)
        stops, readings = self.ends[at_checkpoint], []
        for stop, length in zip(stops.tolist(), lengths[at_checkpoint].tolist(), strict=True):
            tally = functools.partial(self._tally, stop - length, length)
            readings.append(tally(self.afresh.fitted(tally).request))
        result = self.totals.drain(notes)
        for slot in self.afresh.request.slots if readings else ():
            result.parts.append(Part(stops, np.array([totals[slot][0] for totals in readings])))
        return result.to_arrow()


class StudyLearner:
    """Reads each run at its checkpoints, and sums the errors of each series: a target, an estimator and its visits."""

    def __init__(self, sampling: Sampling, questions: Questions, marks: np.ndarray, settings: Settings, spool: Spool):
        self.source, self.questions, self.settings = sampling.source, questions, settings
        self.marks, self.tallying, self.spool, self.position = marks, Checkpointing.of(questions, marks), spool, 0
        self.targets = targets_of(sampling, questions, settings.estimates, PlannedStop())
        self.totals = Totals(questions.request)  # of the run in hand, as far as its tallies merge
        self.series = list(itertools.product(self.targets, questions.estimators, questions.visits))
        targets, estimators, visits = zip(*self.series, strict=True)
        labels = {"estimator": [estimator.name for estimator in estimators], "visits": visits}
        labels |= {"target": targets} if settings.policies.several else {}
        self.labels = {name: pa.array(values).dictionary_encode() for name, values in labels.items()}
        given = settings.study.truth
        self.truths = {name: target.exact.value if given is None else given for name, target in self.targets.items()}
        self.sums = np.zeros((len(self.series), 7, len(self.marks)))
        # Errors are taken from the truth or, without one, from the first value seen.
        self.centres = np.array(list(self.truths.values()), float)

    def learn(self, run: Run[Study]) -> None:
        job = run.job(self.source, self.tallying)
        run.session.follow(self, job)
        stretches = AFRESH_STRETCHES if self.tallying.afresh else STRETCHES
        longest = max(stretches * self.source.run_length // len(self.marks), 1)
        plan = Plan.of(self.source, 0, run.episodes, self.settings.execution.shard_size, most=longest)
        for shard, result in run.session.results(job, plan, self.position):
            self.merge(shard, result)

    def merge(self, shard: Shard, result: ShardResult) -> None:
        number_states(self.source, result.notes)
        self.totals.counts.add(result.counts)
        check_range(self.totals.counts, self.settings.estimates.return_range)
        ends, length = result.parts[0].keys, self.source.run_length
        run, last = np.divmod(ends - 1, length)
        mark = np.searchsorted(self.marks, last + 1)
        read = np.count_nonzero(self.marks[mark] == last + 1)  # only the last stretch can stop short of a checkpoint
        restarts = np.append(shard.first, ends[:-1]) % length == 0
        merged, records = self.tallying.request.slots, {}
        for slot, part in zip(merged, result.parts, strict=False):
            tally = self.totals.tallies[slot]
            assert isinstance(tally, StartMoments)
            tally.merge_runs(part, restarts)
            records[slot] = part.records[:read]
        if read:
            afresh = self.tallying.afresh.request.slots if self.tallying.afresh else []
            again = {slot: part.records for slot, part in zip(afresh, result.parts[len(merged) :], strict=True)}
            self._read(again | records, run[:read], mark[:read])
        self.position = shard.stop

    def _read(self, records: dict[Slot, np.ndarray], run: np.ndarray, mark: np.ndarray) -> None:
        width = len(self.series)
        values, errors = np.empty((2, len(run), width))
        weights = {name: target.weights(records) for name, target in self.targets.items()}
        bounds = {name: target.guaranteed(records) for name, target in self.targets.items()}
        readings: dict[Slot, Reading] = {}  # estimators that coincide share one
        for column, (name, estimator, visits) in enumerate(self.series):
            target = self.targets[name]
            slot = self.questions.slot(target.number, "start", estimator, visits)
            if slot not in readings:
                readings[slot] = target.read(self.totals, slot, records[slot], weights[name])
            reading = readings[slot]
            values[:, column], errors[:, column] = reading.value, reading.stderr
            for field, term in enumerate(self._terms(target.number, reading, bounds[name])):
                self.sums[column, field] += np.bincount(mark, term, len(self.marks))
        series = np.tile(np.arange(width), len(run))
        columns = {
            "run": np.repeat(run, width),
            **{name: coded.take(series) for name, coded in self.labels.items()},
            "episodes": np.repeat(self.marks[mark], width),
            "value": nullable(values.ravel()),
            "stderr": nullable(errors.ravel()),
        }
        self.spool.add(pa.record_batch(columns))

    def _terms(self, target: int, reading: Reading, bounds: np.ndarray | None) -> list[np.ndarray | None]:
        """Each reading's share of the sums, from RUNS to GUARANTEED. None counts."""
        value = np.nan_to_num(reading.value, posinf=np.inf, neginf=-np.inf)  # the book counts no estimate as 0
        if np.isnan(self.centres[target]):
            self.centres[target] = value[0]
        truth, stderr = self.centres[target], reading.stderr
        error, slack = value - truth, 1e-12 * abs(truth)
        covered = (error <= reading.reach[0] * stderr + slack) & (-error <= reading.reach[1] * stderr + slack)
        inside = np.nan * error if bounds is None else (bounds[:, 0] - slack <= truth) & (truth <= bounds[:, 1] + slack)
        with np.errstate(over="ignore"):
            square = error * error
            return [None, error, square, square * square, stderr >= 0, covered, inside]

    def _curves(self) -> pa.Table:
        sums, series = self.sums.transpose(1, 0, 2), np.arange(len(self.series))
        numbers = [[self.targets[name].number] for name, _, _ in self.series]
        judged = np.array([[np.nan if self.truths[name] is None else 1.0] for name, _, _ in self.series])
        with np.errstate(all="ignore"):
            runs = sums[RUNS]
            bias, mse = sums[ERROR] / runs, sums[SQUARE] / runs
            variance = np.maximum(mse - bias**2, 0) * runs / (runs - 1)
            measures = {
                "bias": bias * judged,
                "bias_stderr": np.sqrt(variance / runs),
                "variance": variance,
                "mse": mse * judged,
                "mse_stderr": np.sqrt(np.maximum(sums[FOURTH] / runs - mse**2, 0) / (runs - 1)) * judged,
                "coverage": sums[COVERED] / sums[GIVEN] * judged,
                "withheld_share": 1 - sums[GIVEN] / runs,
                "given_and_wrong": (sums[GIVEN] - sums[COVERED]) / runs * judged,
                "guaranteed_coverage": sums[GUARANTEED] / runs * judged,
                "mean": self.centres[numbers] + bias,
            }
        columns = {
            name: coded.dictionary_decode().take(series.repeat(len(self.marks))) for name, coded in self.labels.items()
        }
        columns["episodes"] = np.tile(self.marks, len(series))
        return pa.table(columns | {name: nullable(values.ravel()) for name, values in measures.items()})

    def _traces(self) -> pa.Table:
        traced = []
        for part in self.spool.tables():
            traced.append(part.filter(np.asarray(part["run"]) < TRACED))
            if len(traced[-1]) < len(part):
                break
        return pa.concat_tables(traced)

    def answer(self, max_steps: int | None) -> tuple[Study, dict[str, Any]]:
        (name, first), curves, counts = next(iter(self.targets.items())), self._curves(), self.totals.counts
        variances, asked = first.exact.variances, [estimator.name for estimator in self.questions.estimators]
        answer = Study(
            exact=self.truths[name],
            target=name,
            run_count=self.settings.study.runs,
            episodes=self.source.run_length,
            steps=counts.steps,
            truncated=counts.truncated,
            max_steps=max_steps,
            truths=self.truths,
            variance={key: x for key, x in variances._asdict().items() if key in asked} if variances else None,
            final=curves.filter(np.asarray(curves["episodes"]) == self.source.run_length).to_pylist(),
        )
        if self.truths[name] is None:
            answer.notes.append("There is no table, so bias, error and coverage need truth=VALUE.")
        return answer, {"curves": curves, "runs": self.spool, "traces": self._traces()}

    def state(self) -> dict[str, Any]:
        running = np.concatenate([self.totals[slot] for slot in self.tallying.request.slots])
        arrays = {"position": self.position, "running": running, "sums": self.sums, "centres": self.centres}
        return {"arrays": arrays, "counts": vars(self.totals.counts), "parts": self.spool.flush()}

    def restore(self, state: dict[str, Any]) -> None:
        arrays = state["arrays"]
        self.position, self.sums, self.centres = arrays["position"], arrays["sums"], arrays["centres"]
        for slot, record in zip(self.tallying.request.slots, arrays["running"], strict=True):
            self.totals.tallies[slot].restore(record[None])
        self.totals.counts, self.spool.parts = Counts(**state["counts"]), state["parts"]
        for player in self.source.players:
            player.number_states({"known": 0, "met": []})
