"""task=study: many independent runs, read at checkpoints and judged against the truth."""

import itertools
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.intervals.guaranteed import PlannedStop
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.tallies.averages import StartMoments
from mcdist.policies.roles import choose_policies
from mcdist.problems.base import Problem
from mcdist.problems.source import Shard
from mcdist.problems.together import number_states
from mcdist.results.tasks import Study
from mcdist.run.plan import Plan
from mcdist.run.shard_result import Counts, ShardResult
from mcdist.run.tallying import log_spaced
from mcdist.run.totals import Totals
from mcdist.settings.checked import Settings
from mcdist.settings.groups import DEFAULT_EPISODES, MAX_EPISODES
from mcdist.store.spool import Spool
from mcdist.tasks.estimating.preparing import prepare
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import check_range, nullable, targets_of
from mcdist.tasks.run import Run
from mcdist.tasks.study.errors import ErrorSums
from mcdist.tasks.study.rereading import StudyTallying

STRETCHES, AFRESH_STRETCHES = 1 << 15, 1 << 8  # at most, in a shard
MAX_READINGS = 1 << 32
TRACED = 10  # runs that are drawn


def study(problem: Problem, settings: Settings) -> Study:
    if problem.stored:
        raise McdistError("A study draws fresh runs, so it needs an env, not data.")
    marks = _checkpoints(settings)
    policies = replace(choose_policies(problem, settings.policies), compared=False)
    if len(policies.targets) > 1:
        settings.refuse(["truth"], "is one target's value, and there are several.")
    questions, user_code = prepare(problem, policies, settings)
    sampling = questions.sampling
    sampling.source.run_length = int(marks[-1])
    episodes = settings.study.runs * sampling.source.run_length
    with Run(Study, problem, sampling, settings, episodes, ["curves", "runs", "traces"], user_code) as run:
        if run.finished:
            return run.finished
        learner = StudyLearner(questions, marks, settings, run.spool())
        learner.learn(run)
        return run.finish(*learner.answer(problem.max_steps))


def _checkpoints(settings: Settings) -> np.ndarray:
    """The numbers of episodes at which each run is read. The last is a run's length."""
    given, runs = settings.estimates.checkpoints, settings.study.runs
    length = settings.problem.episodes or max(given or [DEFAULT_EPISODES])
    if given is None:
        usual = [digit * 10**power for power in range(15) for digit in (1, 2, 5)]
        given = log_spaced(length, 50).tolist() if runs <= TRACED else usual
    marks = np.array([*(n for n in given if n < length), length], np.int64)
    if runs * length > MAX_EPISODES or runs * len(marks) > MAX_READINGS:
        raise McdistError(f"A study is limited to {MAX_EPISODES:,} episodes and {MAX_READINGS:,} readings in all.")
    return marks


class Series(NamedTuple):
    """One curve of a study."""

    target: str
    estimator: Estimator
    visits: str


class _StoredArrays(TypedDict):
    position: int
    running: np.ndarray  # the records of the run in hand, by slot
    sums: np.ndarray
    centres: np.ndarray


class StoredStudy(TypedDict):
    """A study in a checkpoint."""

    arrays: _StoredArrays
    counts: dict
    parts: list[int]  # the rows in each file of the spool


class StudyLearner:
    """Reads each run at its checkpoints, and sums the errors of each series."""

    def __init__(self, questions: Questions, marks: np.ndarray, settings: Settings, spool: Spool) -> None:
        self.source, self.questions, self.settings = questions.sampling.source, questions, settings
        self.marks, self.spool = marks, spool
        self.tallying = StudyTallying.of(questions, marks)
        self.targets = targets_of(questions, PlannedStop())
        given = settings.study.truth
        self.truths = {name: target.exact.value if given is None else given for name, target in self.targets.items()}
        self.series = [
            Series(*each) for each in itertools.product(self.targets, questions.estimators, questions.visits)
        ]
        self.labels = self._labels()

        self.position = 0
        self.totals = Totals(questions.request)  # of the run in hand, as far as its tallies merge
        self.errors = ErrorSums.empty(len(self.series), len(marks), list(self.truths.values()))

    def _labels(self) -> dict[str, pa.DictionaryArray]:
        """The columns that name a series."""
        labels = {
            "estimator": [series.estimator.name for series in self.series],
            "visits": [series.visits for series in self.series],
        }
        if self.settings.policies.several:
            labels["target"] = [series.target for series in self.series]
        return {name: pa.array(values).dictionary_encode() for name, values in labels.items()}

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
        merged = self.tallying.request.slots
        records = {}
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
            values[:, column] = reading.value
            errors[:, column] = reading.stderr
            self.errors.add(column, target.number, mark, reading, bounds[name])
        series = np.tile(np.arange(width), len(run))
        columns = {
            "run": np.repeat(run, width),
            **{name: coded.take(series) for name, coded in self.labels.items()},
            "episodes": np.repeat(self.marks[mark], width),
            "value": nullable(values.ravel()),
            "stderr": nullable(errors.ravel()),
        }
        self.spool.add(pa.record_batch(columns))

    def _curves(self) -> pa.Table:
        series = np.arange(len(self.series)).repeat(len(self.marks))
        columns = {name: coded.dictionary_decode().take(series) for name, coded in self.labels.items()}
        columns["episodes"] = np.tile(self.marks, len(self.series))
        targets = [self.targets[name].number for name, _, _ in self.series]
        has_truth = [self.truths[name] is not None for name, _, _ in self.series]
        for name, values in self.errors.measures(targets, has_truth).items():
            columns[name] = nullable(values.ravel())
        return pa.table(columns)

    def _traces(self) -> pa.Table:
        traced = []
        for part in self.spool.tables():
            traced.append(part.filter(np.asarray(part["run"]) < TRACED))
            if len(traced[-1]) < len(part):
                break
        return pa.concat_tables(traced)

    def answer(self, max_steps: int | None) -> tuple[Study, dict[str, pa.Table | Spool]]:
        name, first = next(iter(self.targets.items()))
        curves = self._curves()
        counts = self.totals.counts
        variances = first.exact.variances
        asked = [estimator.name for estimator in self.questions.estimators]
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
            answer.notes.append("There is no transition table, so bias, error and coverage need truth=VALUE.")
        return answer, {"curves": curves, "runs": self.spool, "traces": self._traces()}

    def state(self) -> StoredStudy:
        running = np.concatenate([self.totals[slot] for slot in self.tallying.request.slots])
        errors = self.errors
        arrays = _StoredArrays(position=self.position, running=running, sums=errors.sums, centres=errors.centres)
        return StoredStudy(arrays=arrays, counts=vars(self.totals.counts), parts=self.spool.flush())

    def restore(self, state: StoredStudy) -> None:
        arrays = state["arrays"]
        self.position = arrays["position"]
        self.errors = ErrorSums(arrays["sums"], arrays["centres"])
        for slot, record in zip(self.tallying.request.slots, arrays["running"], strict=True):
            self.totals.tallies[slot].restore(record[None])
        self.totals.counts = Counts(**state["counts"])
        self.spool.parts = state["parts"]
        for player in self.source.players:
            player.numbering.restore([])
