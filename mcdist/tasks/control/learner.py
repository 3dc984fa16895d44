"""Rounds of control: the policy is frozen, workers roll out, and the learner merges and improves."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcdist.estimators.intervals.gate import figures
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.cells import Cells
from mcdist.estimators.tallies.moments import new_records
from mcdist.problems.source import Snapshot, Source
from mcdist.problems.table.source import TableSource
from mcdist.run.plan import Plan
from mcdist.run.session import Session
from mcdist.run.totals import Counts, ShardResult
from mcdist.run.worker import Job
from mcdist.tasks.control import transitions
from mcdist.tasks.control.improve import DONE, KEPT, OFF_POLICY, Q_LEARNING, ActionValues, Rule, blank_values, improve
from mcdist.tasks.control.lookahead import Lookahead
from mcdist.tasks.control.rounds import MAX_LOOKAHEAD_PAIRS
from mcdist.tasks.control.sequential import SmallRounds

FIRST_ROUND, GROWTH = 100, 10  # a round is a tenth of all the episodes before it
SMALL_ROUND = 256  # up to here, rounds on a table run in one compiled loop
UNBROKEN_STEPS = 200_000  # in that loop, so that Ctrl-C is heard
FOCUS_SHARE, FOCUS_ERRORS, FOCUS_COUNT = 0.8, 3, 30
MAX_SWEEPS = 30  # over a log
MAX_TRANSITIONS = 1 << 21  # past so many different ones, the counts so far must do
SCOUT_STEPS, SCOUT_TRANSITIONS = 100, 100_000  # how far a scout looks, and through how many at most
SETTLED = 0.01  # the most that late changes of action may matter, as a share of what actions matter
LEARNING_LIMIT = 1000  # steps, where the env has no limit and a poor policy might never end
UNTRIED = -1  # in place of a state's greedy action


class ControlLearner:
    """Learns action values, and the policy that is greedy for them.

    The sizes are in episodes, where the user chose them. `starts` are focused if given. `curve_point` is asked now
    and then for a point of the learning curve.
    """

    def __init__(
        self,
        source: Source,
        rule: Rule,
        round_size: int | None,
        shard_size: int | None,
        starts: np.ndarray | None,
        curve_point: Callable[["ControlLearner"], dict[str, Any] | None],
    ) -> None:
        self.source, self.rule, self.curve_point = source, rule, curve_point
        self.round_size, self.shard_size = round_size, shard_size
        self.plain_starts = self.starts = starts
        self.values = blank_values(source.space.available, rule)
        self.transitions = transitions.Transitions()
        self.longest = 0  # of the episodes, in steps
        self.counts = Counts()
        self.recent = Counts()  # since the last review
        self.pending = Counts()  # in this round
        self.rounds = self.position = self.next_review = 0
        self.length = source.length
        self.returns = new_records(1)  # the behavior's, since the curve's last point
        self.settled = False
        self.halfway = np.zeros(0, np.int64)  # by state: the greedy action after half of the episodes
        self.curve: list[dict[str, Any]] = []
        self.tally = Cells()
        self._changed: np.ndarray | None = None
        self._actions: np.ndarray | None = None  # until Q next changes

    @property
    def done(self) -> int:
        return int(self.values.progress[DONE])

    def actions(self) -> np.ndarray:
        """By state, the greedy action, or UNTRIED."""
        if self._actions is None:
            choice = self._lookahead().break_ties() if self._looks_ahead else self.values.greedy.argmax(axis=1)
            self._actions = choice.astype(np.int32)
            self._actions[np.isnan(self.values.q).all(axis=1)] = UNTRIED
        return self._actions

    @property
    def _looks_ahead(self) -> bool:
        return len(self.transitions) > 0 and self.values.q.size <= MAX_LOOKAHEAD_PAIRS

    def _lookahead(self, most: float = math.inf) -> Lookahead:
        # A log does not say where its limit is, but a cut episode shows it.
        steps = self.longest if self.counts.truncated else self.rule.max_steps or LEARNING_LIMIT
        return Lookahead(self.transitions.listed(), self.values, self.rule.gamma, int(min(steps, most)))

    def snapshot(self) -> Snapshot:
        return Snapshot(
            number=self.rounds,
            behavior=self.values.behavior,
            target=self.values.greedy if self.rule.method == OFF_POLICY else None,
            starts=self.starts,
            length=self.length,
            state_names=self.source.state_names,
            changed=self._changed,
            bootstrap=self.values.best if self.rule.method == Q_LEARNING else None,
        )

    def learn(self, session: Session, job: Job, episodes: int) -> None:
        size = self.round_size
        if size and size <= SMALL_ROUND and isinstance(self.source, TableSource) and job.saver is None:
            self._learn_in_small_rounds(session, SmallRounds(self.source, self.rule, size), episodes)
        while self.done < episodes:
            stop = min(self.done + (size or self._growing_round()), episodes)
            for _ in self._round(session, job, self.done, stop):
                self._review_if_due(episodes)
                if self.done < self.rule.scouted and self._looks_ahead and len(self.transitions) < SCOUT_TRANSITIONS:
                    self.values.behavior[:] = self._lookahead(SCOUT_STEPS).scouting()
                    self._changed = None
        self.settled = _has_settled(self.values, self.halfway, self.actions())
        if isinstance(self.source, TableSource):
            self.source.close()  # which leaves its memory for judging the policy

    def _learn_in_small_rounds(self, session: Session, small: SmallRounds, episodes: int) -> None:
        small.source.follow(self.snapshot())
        while self.done < episodes:
            to_review = math.ceil((self.next_review - self.done) / small.size)
            rounds = max(min(to_review, int(UNBROKEN_STEPS / self.length / small.size)), 1)
            stop = min(self.done + rounds * small.size, episodes)
            with session.merging(stop - self.done):
                if self.starts is not None:
                    small.source.move_starts(self.starts)
                counted = self.transitions if self._counts_transitions else None
                counts = small.run(self.values, counted, stop, self.length)
                self._close_rounds(counts, math.ceil(counts.episodes / small.size))
                self.position = stop
                self.longest = self.rule.max_steps if counts.truncated else self.longest
                self._review_if_due(episodes)

    def learn_from_log(self, session: Session, job: Job, episodes: int) -> None:
        """Each round is a sweep of the whole log, which judges the current greedy policy afresh."""
        self.rule = self.rule._replace(forgetting=np.inf)
        while self.rounds < MAX_SWEEPS and not self.settled:
            before = self.values.greedy.copy()
            for _ in self._round(session, job, 0, episodes):
                self._review()
                self.position = 0
                self.settled = np.array_equal(before, self.values.greedy)

    def _growing_round(self) -> int:
        return max(FIRST_ROUND, self.done // GROWTH)

    def _round(self, session: Session, job: Job, first: int, stop: int) -> Iterator[None]:
        """Yields once, after improving, so that the caller's own changes share the round's checkpoint."""
        self.source.length = self.length
        plan = Plan.of(self.source, first, stop, self.shard_size, cells=self.source.pairs)
        for shard, result in session.results(job, plan, self.position, self.snapshot()):
            samples = self._merge(result)
            self.position = shard.stop
            is_whole_round = shard.count == stop - first  # whose samples then need no second copy
            if not is_whole_round:
                self.tally.merge(self.values.q.size, *samples)
            if shard.stop == stop:
                self._improve(*(samples if is_whole_round else self.tally.drain()))
                yield

    def _merge(self, result: ShardResult) -> tuple[np.ndarray, np.ndarray]:
        """Take in all but the samples, which it returns under the learner's numbers for their pairs."""
        (_, returns), (pairs, records), (keys, sums) = result.parts
        if (number := self.source.number_states(result.notes)) is not None:
            self._grow(int(number.max()) + 1)
            actions = self.values.q.shape[1]
            pair_number = (number[:, None].astype(np.int64) * actions + np.arange(actions)).ravel()
            pair, next_state = transitions.split(keys)
            next_state[next_state >= 0] = number[next_state[next_state >= 0]]
            pairs, keys = pair_number[pairs], transitions.join(pair_number[pair], next_state)
        if self._counts_transitions:
            self.transitions.merge(keys, sums)
        self.longest = max(self.longest, result.notes["longest"])
        moments.merge_rows(self.returns, np.zeros(1, np.int64), returns)
        self.pending.add(result.counts)
        return pairs, records

    @property
    def _counts_transitions(self) -> bool:
        has_room = len(self.transitions) < MAX_TRANSITIONS and self.values.q.size <= MAX_LOOKAHEAD_PAIRS
        return self.rule.looks_ahead and self.source.recurs and has_room

    def _grow(self, states: int) -> None:
        size, actions = self.values.q.shape
        if states > size:
            larger = blank_values(np.ones((max(states, 2 * size), actions), bool), self.rule)
            for old, new in zip(self.values, larger, strict=True):
                new[: len(old)] = old
            self.values = larger

    def _improve(self, pairs: np.ndarray, records: np.ndarray) -> None:
        changed = improve(self.values, self.rule, pairs, records, self.pending.episodes, self.pending.revisits)
        self._changed = self.values.changed[:changed].copy()
        self._close_rounds(self.pending, 1)
        self.pending = Counts()

    def _close_rounds(self, counts: Counts, rounds: int) -> None:
        self.counts.add(counts)
        self.recent.add(counts)
        self.rounds += rounds
        self._actions = None

    def _review_if_due(self, last: int) -> None:
        if self.done >= min(self.next_review, last):
            self._review()
            if last / 2 <= self.done < last and not len(self.halfway):
                self.halfway = np.maximum(self.actions(), 0)

    def _review(self) -> None:
        """Between rounds: measure the episodes' length, extend the curve, and focus the starts."""
        self.length = self.recent.steps / self.recent.episodes
        if point := self.curve_point(self):
            self.curve.append(point)
            self.returns[:] = 0
        self.recent = Counts()
        self.next_review = self.done + self._growing_round()
        if self.plain_starts is not None:
            self.starts = _focused(self.values, self.plain_starts)

    _PLAIN = ("rounds", "position", "length", "curve", "returns", "starts", "settled")

    def state(self) -> dict[str, Any]:
        return {
            "plain": {name: getattr(self, name) for name in self._PLAIN} | {"next_look": self.next_review},
            "known": list(self.values[:-1]),
            "transitions": list(self.transitions.listed()),
            "longest": self.longest,
            "halfway": self.halfway,
            "labels": self.source.state_names,
            "counts": [vars(counts) for counts in (self.counts, self.recent, self.pending)],
            "tally": list(self.tally.listed()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name in self._PLAIN:
            setattr(self, name, state["plain"][name])
        self.next_review = state["plain"]["next_look"]
        kept, *others = state["known"]
        if kept.shape[1] == moments.WIDTH:  # earlier versions kept whole records
            kept = kept.take(KEPT[: self.values.kept.shape[1]], axis=1)
        self.values = ActionValues._make([kept, *others, self.values.record])
        if "transitions" in state:  # the first release counted none
            self.transitions.merge(*state["transitions"])
            self.longest, self.halfway = state["longest"], state["halfway"]
        self.source.number_states({"known": 0, "met": state["labels"]})
        self.tally.merge(self.values.q.size, *state["tally"])
        self.counts, self.recent, self.pending = (Counts(**counts) for counts in state["counts"])


def _has_settled(values: ActionValues, halfway: np.ndarray, final: np.ndarray) -> bool:
    """Whether the later half of the episodes changed next to nothing, by Q and over the states as they were visited."""
    q, states = values.q, np.arange(len(halfway))
    stake = np.nan_to_num(np.fmax.reduce(q, axis=1) - np.fmin.reduce(q, axis=1))
    change = stake.copy()  # in the states that were met later
    change[states] = np.fmin(stake[states], np.abs(q[states, final[states]] - q[states, halfway]))
    has_learned = len(halfway) and np.nan_to_num(q).any()
    return bool(has_learned and (values.visits * change).sum() <= SETTLED * (values.visits * stake).sum())


def _focused(values: ActionValues, plain: np.ndarray) -> np.ndarray:
    """Most starts go to the states where the best action is not yet clear of all others."""
    shape = values.q.shape
    error = np.nan_to_num(figures(values.records()).stderr, nan=np.inf).reshape(shape)
    error[values.counts < FOCUS_COUNT] = np.inf
    states, best = np.arange(len(error)), values.greedy.argmax(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        lead = values.q[states, best, None] - values.q
        clear = lead >= FOCUS_ERRORS * np.hypot(error, error[states, best, None])
    clear[states, best] = True
    undecided = plain * (values.available & ~clear).any(axis=1)
    if not undecided.any():
        return plain
    return np.asarray(FOCUS_SHARE * undecided / undecided.sum() + (1 - FOCUS_SHARE) * plain)
