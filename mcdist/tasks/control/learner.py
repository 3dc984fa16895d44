"""Rounds of control: the policy is frozen, workers roll out, and the learner merges and improves."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.estimators import moments
from mcdist.estimators.batch import Counts, Tally
from mcdist.estimators.gate import figures
from mcdist.estimators.moments import WIDTH, new_records
from mcdist.estimators.tally import Cells, visit_buffers
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import Snapshot, Source, endless
from mcdist.problems.table import wavefront
from mcdist.problems.table.source import TableSource
from mcdist.run.plan import Plan
from mcdist.run.session import Session
from mcdist.run.worker import Job
from mcdist.settings import Settings
from mcdist.tasks.control.improve import DONE, METHODS, OFF_POLICY, Q_LEARNING, REVISITS, Knowledge, Rule, improve
from mcdist.tasks.control.rounds import Sampler, make_room, small_rounds

FIRST_ROUND, GROWTH = 100, 10  # a round is a tenth of all the episodes before it
SMALL_ROUND = 256  # up to here, rounds on a table run in one compiled loop
# Old samples keep 0.8 of their weight in each growing round, and 0.4 under Q-learning, whose values
# move only one step a round.
FORGETTING, Q_FORGETTING = 2.3, 10.0
FOCUS_SHARE, FOCUS_ERRORS = 0.8, 3
MAX_SWEEPS = 30  # over a log


def make_rule(method: str, settings: Settings) -> Rule:
    every = settings.visits == "every"
    return Rule(
        METHODS.index(method),
        settings.epsilon,
        settings.glie_c,
        settings.step_size or 0.0,
        Q_FORGETTING if method == "q_learning" else FORGETTING,
        settings.gamma,
        every,
    )


def _blank(available: np.ndarray) -> Knowledge:
    states, uniform = len(available), available / np.maximum(available.sum(axis=1, keepdims=True), 1)
    return Knowledge(
        records=new_records(available.size),
        updated=np.zeros(available.size),
        q=np.full(available.shape, np.nan),
        available=np.array(available),
        behavior=uniform,
        greedy=uniform.copy(),
        best=np.zeros(states),
        visits=np.zeros(states),
        pending=np.zeros(states, bool),
        changed=np.zeros(states + 1, np.int64),
        progress=np.zeros(2, np.int64),
    )


class Learner:
    """`look` is called now and then between rounds, for the learning curve. `starts` are focused if given."""

    def __init__(
        self,
        source: Source,
        rule: Rule,
        settings: Settings,
        starts: np.ndarray | None,
        look: Callable[["Learner"], Any],
    ) -> None:
        self.source, self.rule, self.settings, self.look = source, rule, settings, look
        self.plain_starts = self.starts = starts
        self.known = _blank(source.space.available)
        self.counts = Counts()
        self.recent = Counts()  # since the last look
        self.pending = Counts()  # in this round
        self.rounds = self.position = self.next_look = 0
        self.length, self.returns, self.settled = source.length, new_records(1), False
        self.curve: list[dict[str, Any]] = []
        self.tally, self.scratch = Cells(), Scratch()
        self._changed: np.ndarray | None = None

    @property
    def done(self) -> int:
        return int(self.known.progress[DONE])

    @property
    def tried(self) -> np.ndarray:
        return np.asarray(~np.isnan(self.known.q).all(axis=1))

    def policy(self) -> np.ndarray:
        """The greedy policy, with ties going to the first action, and uniform where nothing is known."""
        greedy = self.known.greedy
        return np.where(self.tried[:, None], np.arange(greedy.shape[1]) == greedy.argmax(axis=1)[:, None], greedy)

    def snapshot(self) -> Snapshot:
        known, method = self.known, self.rule.method
        target, best = known.greedy if method == OFF_POLICY else None, known.best if method == Q_LEARNING else None
        return Snapshot(
            self.rounds, known.behavior, target, self.starts, self.length, self.source.known, self._changed, best
        )

    def learn(self, session: Session, job: Job, episodes: int) -> None:
        size = self.settings.round_size
        while self.done < episodes:
            if size and size <= SMALL_ROUND and isinstance(self.source, TableSource) and job.saver is None:
                # Up to the next look, but briefly enough for Ctrl-C.
                rounds = max(min(math.ceil((self.next_look - self.done) / size), int(2e5 / self.length / size)), 1)
                stop = min(self.done + rounds * size, episodes)
                with session.merging(stop - self.done):
                    self._small_rounds(self.source, stop, size)
                    self._maybe_look(episodes)
            else:
                stop = min(self.done + (size or max(FIRST_ROUND, self.done // GROWTH)), episodes)
                for _ in self._round(session, job, self.done, stop):
                    self._maybe_look(episodes)

    def learn_from_log(self, session: Session, job: Job, episodes: int) -> None:
        """Each round is a sweep of the whole log, which judges the current greedy policy afresh."""
        self.rule = self.rule._replace(forgetting=np.inf)
        self.known.progress[REVISITS] = 1  # which turns forgetting on
        while self.rounds < MAX_SWEEPS and not self.settled:
            before = self.known.greedy.copy()
            for _ in self._round(session, job, 0, episodes):
                self._maybe_look(0)
                self.position, self.settled = 0, np.array_equal(before, self.known.greedy)

    def _round(self, session: Session, job: Job, first: int, stop: int) -> Iterator[None]:
        """Yields once, after improving, so that the caller's own changes share the round's checkpoint."""
        snapshot, self.source.length = self.snapshot(), self.length
        cells = 0 if self.source.python else self.known.q.size
        plan = Plan.of(self.source, first, stop, self.settings.shard_size, cells=cells)
        for shard, tally in session.tallies(job, plan, self.position, snapshot):
            self._merge(tally)
            self.position = shard.stop
            if shard.stop == stop:
                self._improve()
                yield

    def _merge(self, tally: Tally) -> None:
        (_, mean), (pairs, records) = tally.rows
        actions = self.known.q.shape[1]
        if (number := self.source.adopt(tally.notes)) is not None:
            pairs = number[pairs // actions] * actions + pairs % actions
            self._grow(int(number.max()) + 1)
        cells = self.tally.reserve(self.known.q.size)
        new = pairs[cells.records[pairs, moments.COUNT] == 0]
        cells.touched[1 + cells.touched[0] :][: len(new)] = new
        cells.touched[0] += len(new)
        moments.merge_rows(cells.records, pairs, records)
        moments.merge_rows(self.returns, np.zeros(1, np.int64), mean)
        self.pending.add(tally.counts)

    def _grow(self, states: int) -> None:
        if states > (size := len(self.known.q)):
            larger = _blank(np.ones((max(states, 2 * size), self.known.q.shape[1]), bool))
            for old, new in zip(self.known, larger, strict=True):
                new[: len(old)] = old
            self.known = larger

    def _improve(self) -> None:
        changed = improve(self.known, self.rule, *self.tally.drain(), self.pending.episodes, self.pending.revisits)
        self._changed = self.known.changed[:changed].copy()
        self._count(self.pending, 1)
        self.pending = Counts()

    def _count(self, counts: Counts, rounds: int) -> None:
        self.counts.add(counts)
        self.recent.add(counts)
        self.rounds += rounds

    def _small_rounds(self, source: TableSource, stop: int, size: int) -> None:
        known, scratch = self.known, self.scratch
        snapshot, first, totals = self.snapshot(), self.done, np.zeros(2, np.int64)
        if source.round < 0:
            source.follow(snapshot)  # after that, the compiled loop keeps its rows up to date
        elif self.starts is not None:
            source.move_starts(self.starts)
        while self.done < stop:
            steps = scratch.room = max(scratch.room, int(4 * size * self.length) + 1024)
            outcomes = source.outcomes
            sampler = Sampler(
                walk=source.walk(),
                rows=source.rows,
                block=wavefront.make_room(scratch, size, steps),
                reward=outcomes.reward,
                pair=outcomes.pair,
                drained=scratch("drained", min(steps, known.q.size) * WIDTH).reshape(-1, WIDTH),
            )
            visits = visit_buffers(scratch, "visits", steps, size, known.q.size) if source.recurs else None
            room = make_room(scratch, self.tally.reserve(known.q.size), size, steps)
            ratio, best = outcomes.ratios[0], snapshot.bootstrap
            if small_rounds(known, self.rule, sampler, self.done, stop, ratio, best, visits, room, totals) < stop:
                if steps > MAX_BLOCK_STEPS:
                    raise endless(MAX_BLOCK_STEPS // size)
                scratch.room *= 4
        self._count(Counts(stop - first, *totals.tolist()), -((first - stop) // size))
        self.position = stop

    def _maybe_look(self, last: int) -> None:
        if self.done < min(self.next_look, last):
            return
        self.length = self.recent.steps / self.recent.episodes
        if point := self.look(self):
            self.curve.append(point)
            self.returns[:] = 0
        self.recent, self.next_look = Counts(), self.done + max(FIRST_ROUND, self.done // GROWTH)
        if self.plain_starts is not None:
            self.starts = self._focused(self.plain_starts)

    def _focused(self, plain: np.ndarray) -> np.ndarray:
        """Most starts go to the states where the best action is not yet clear of all others."""
        known = self.known
        error = np.nan_to_num(figures(known.records).stderr, nan=np.inf).reshape(known.q.shape)
        error[known.records[:, moments.COUNT].reshape(known.q.shape) < 30] = np.inf
        rows, best = np.arange(len(error)), known.greedy.argmax(axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            clear = known.q[rows, best, None] - known.q >= FOCUS_ERRORS * np.hypot(error, error[rows, best, None])
        clear[rows, best] = True
        undecided = plain * (known.available & ~clear).any(axis=1)
        return FOCUS_SHARE * undecided / undecided.sum() + (1 - FOCUS_SHARE) * plain if undecided.any() else plain

    _PLAIN = ("rounds", "position", "next_look", "length", "curve", "returns", "starts", "settled")

    def state(self) -> dict[str, Any]:
        pairs = self.tally.touched[1 : 1 + self.tally.touched[0]]
        return {
            "plain": {name: getattr(self, name) for name in self._PLAIN},
            "known": list(self.known),
            "labels": self.source.known,
            "counts": [vars(c) for c in (self.counts, self.recent, self.pending)],
            "tally": [pairs, self.tally.records[pairs]],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.known = Knowledge(*state["known"])
        self.source.adopt({"known": 0, "met": state["labels"]})
        self._merge(Tally(Counts(), [(np.zeros(1), new_records(1)), state["tally"]]))
        vars(self).update(state["plain"])
        self.counts, self.recent, self.pending = (Counts(**counts) for counts in state["counts"])
