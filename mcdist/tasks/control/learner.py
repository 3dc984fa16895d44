"""Rounds of control: the policy is frozen, workers roll out, and the learner merges and improves."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mcdist.core.masks import two_masks
from mcdist.counted.transitions import renumbered_keys, renumbered_pairs
from mcdist.estimators.intervals.figures import figures
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.base import Part
from mcdist.problems.source import Snapshot, Source
from mcdist.problems.table.source import TableSource
from mcdist.run.plan import Plan
from mcdist.run.session import Session
from mcdist.run.shard_result import Counts, ShardResult
from mcdist.run.worker import Job
from mcdist.tasks.control.improve import (
    DONE,
    OFF_POLICY,
    Q_LEARNING,
    UNTRIED,
    ActionValues,
    UpdateRule,
    blank_values,
    improve,
)
from mcdist.tasks.control.lookahead import Lookahead
from mcdist.tasks.control.rounds import MAX_LOOKAHEAD_PAIRS, RoundParts
from mcdist.tasks.control.sequential import SmallRounds
from mcdist.tasks.control.state import CurvePoint, LearnerState, StoredLearner

FIRST_ROUND, GROWTH = 100, 10  # a round is a tenth of all the episodes before it
SMALL_ROUND = 256  # up to here, rounds on a table run in one compiled loop
UNBROKEN_STEPS = 200_000  # in that loop, so that Ctrl-C is heard
FOCUS_SHARE, FOCUS_ERRORS, FOCUS_COUNT = 0.8, 3, 30
MAX_SWEEPS = 30  # over a log
MAX_TRANSITIONS = 1 << 21  # past so many different ones, the counts so far must do
SCOUT_STEPS, SCOUT_TRANSITIONS = 100, 100_000  # how far a scout looks, and through how many at most
SETTLED = 0.01  # the most that late changes of action may matter, as a share of what actions matter
LEARNING_LIMIT = 1000  # steps, where the env has no limit and a poor policy might never end


class ControlLearner:
    """Learns action values, and the policy that is greedy for them.

    The sizes are in episodes, where the user chose them. `starts` are focused if given. `curve_point` is asked now
    and then for a point of the learning curve.
    """

    def __init__(
        self,
        source: Source,
        rule: UpdateRule,
        round_size: int | None,
        shard_size: int | None,
        starts: np.ndarray | None,
        curve_point: Callable[["ControlLearner"], CurvePoint | None],
    ) -> None:
        self.source, self.rule, self.curve_point = source, rule, curve_point
        self.round_size, self.shard_size = round_size, shard_size
        self.plain_starts = starts
        self.state = LearnerState(blank_values(source.space.available, rule), source.length, starts)
        self._changed: np.ndarray | None = None  # the states whose policy the last round changed, if that is known
        self._actions: np.ndarray | None = None  # until Q next changes

    @property
    def values(self) -> ActionValues:
        return self.state.values

    @property
    def done(self) -> int:
        """The episodes that it has learned from."""
        return int(self.values.progress[DONE])

    def actions(self) -> np.ndarray:
        """By state, the greedy action, or UNTRIED."""
        if self._actions is None:
            choice = self._lookahead().break_ties() if self._looks_ahead else self.values.greedy.argmax(axis=1)
            self._actions = choice.astype(np.int32)
            self._actions[np.isnan(self.values.q).all(axis=1)] = UNTRIED
        return self._actions

    def has_planned(self) -> bool:
        """Whether lookahead had a part in its policy. It has none unless some episode came back to a state."""
        return self._looks_ahead and self._lookahead().counted.recurs

    def snapshot(self) -> Snapshot:
        return Snapshot(
            number=self.state.rounds,
            behavior=self.values.behavior,
            target=self.values.greedy if self.rule.method == OFF_POLICY else None,
            starts=self.state.starts,
            length=self.state.length,
            state_names=self.source.numbering.names,
            changed=self._changed,
            bootstrap=self.values.best if self.rule.method == Q_LEARNING else None,
        )

    def stored(self) -> StoredLearner:
        return self.state.stored(self.source.numbering.names)

    def restore(self, stored: StoredLearner) -> None:
        self.state = LearnerState.restored(stored, self.values)
        self.source.numbering.restore(stored["labels"])

    def learn(self, session: Session, job: Job, episodes: int) -> None:
        size = self.round_size
        if size and size <= SMALL_ROUND and isinstance(self.source, TableSource) and job.saver is None:
            self._learn_in_small_rounds(session, SmallRounds(self.source, self.rule, size), episodes)
        while self.done < episodes:
            stop = min(self.done + (size or self._growing_round()), episodes)
            for _ in self._round(session, job, self.done, stop):
                self._review_if_due(episodes)
                self._scout_if_due()
        self.state.settled = _has_settled(self.values, self.state.halfway, self.actions())
        if isinstance(self.source, TableSource):
            self.source.close()  # which leaves its memory for judging the policy

    def learn_from_log(self, session: Session, job: Job, stop: int) -> None:
        """Each round is a sweep of the log up to the position `stop`, which judges the greedy policy afresh."""
        self.rule = self.rule._replace(forgetting=np.inf)
        state = self.state
        while state.rounds < MAX_SWEEPS and not state.settled:
            begin = session.progress.done - state.position
            session.progress.cover(begin, begin + stop, f"Sweep {state.rounds + 1}")
            before = self.values.greedy.copy()
            for _ in self._round(session, job, 0, stop):
                self._review()
                state.position = 0
                state.settled = np.array_equal(before, self.values.greedy)

    def _learn_in_small_rounds(self, session: Session, small: SmallRounds, episodes: int) -> None:
        state = self.state
        small.source.follow(self.snapshot())
        while self.done < episodes:
            to_review = math.ceil((state.next_review - self.done) / small.size)
            unbroken = int(UNBROKEN_STEPS / state.length / small.size)
            rounds = max(min(to_review, unbroken), 1)
            stop = min(self.done + rounds * small.size, episodes)
            with session.merging(stop - self.done):
                if state.starts is not None:
                    small.source.move_starts(state.starts)
                transitions = state.transitions if self._counts_transitions else None
                counts = small.run(self.values, transitions, stop, state.length)
                self._close_rounds(counts, math.ceil(counts.episodes / small.size))
                state.position = stop
                if counts.truncated:
                    state.longest = self.rule.max_steps
                self._review_if_due(episodes)

    def _growing_round(self) -> int:
        return max(FIRST_ROUND, self.done // GROWTH)

    def _round(self, session: Session, job: Job, first: int, stop: int) -> Iterator[None]:
        """Play a round, and improve. It then yields once, so that the caller's changes share the round's checkpoint."""
        state = self.state
        self.source.length = state.length
        plan = Plan.of(self.source, first, stop, self.shard_size, cells=self.source.numbering.pairs)
        for shard, result in session.results(job, plan, state.position, self.snapshot()):
            samples = self._merge(result)
            state.position = shard.stop
            is_whole_round = shard.count == stop - first  # whose samples then need no second copy
            if not is_whole_round:
                state.samples.merge(self.values.q.size, *samples)
            if shard.stop == stop:
                self._improve(samples if is_whole_round else Part(*state.samples.drain()))
                yield

    def _merge(self, result: ShardResult) -> Part:
        """Take in all but the samples, which it returns under the learner's numbers for their pairs."""
        state = self.state
        parts = RoundParts(*result.parts)
        numbers = self.source.numbering.merge(result.notes)
        if numbers is not None:
            self._grow(int(numbers.max()) + 1)
            parts = _renumbered(parts, numbers, len(self.source.actions))
        if parts.masks is not None:
            self._keep_to_masks(parts.masks)
        if self._counts_transitions:
            state.transitions.merge(*parts.transitions)
        state.longest = max(state.longest, result.notes["longest"])
        moments.merge_rows(state.returns, np.zeros(1, np.int64), parts.returns.records)
        state.this_round.add(result.counts)
        return parts.samples

    def _grow(self, states: int) -> None:
        size, actions = self.values.q.shape
        if states > size:
            larger = blank_values(np.ones((max(states, 2 * size), actions), bool), self.rule)
            for old, new in zip(self.values, larger, strict=True):
                new[: len(old)] = old
            self.state.values = larger

    def _keep_to_masks(self, masks: Part) -> None:
        """A state's first mask says which actions it has. The policies follow when the round ends."""
        available = self.values.available
        has_mask = np.pad(self.state.has_mask, (0, len(available) - len(self.state.has_mask)))
        states, legal = masks.keys, masks.records > 0
        is_new = ~has_mask[states]
        available[states[is_new]] = legal[is_new]
        has_mask[states] = True
        self.state.has_mask = has_mask
        differs = (available[states] != legal).any(axis=1)
        if differs.any():
            place = differs.argmax()
            raise two_masks(self.source.space.states.name(states[place]), available[states[place]], legal[place])

    def _improve(self, samples: Part) -> None:
        counts = self.state.this_round
        changed = improve(self.values, self.rule, *samples, counts.episodes, counts.revisits)
        self._changed = self.values.changed[:changed].copy()
        self._close_rounds(counts, 1)
        self.state.this_round = Counts()

    def _close_rounds(self, counts: Counts, rounds: int) -> None:
        self.state.total.add(counts)
        self.state.since_review.add(counts)
        self.state.rounds += rounds
        self._actions = None

    def _review_if_due(self, last: int) -> None:
        if self.done >= min(self.state.next_review, last):
            self._review()
            if last / 2 <= self.done < last and not len(self.state.halfway):
                self.state.halfway = np.maximum(self.actions(), 0)

    def _review(self) -> None:
        """Between rounds: measure the episodes' length, extend the curve, and focus the starts."""
        state = self.state
        state.length = state.since_review.steps / state.since_review.episodes
        if point := self.curve_point(self):
            state.curve.append(point)
            state.returns[:] = 0
        state.since_review = Counts()
        state.next_review = self.done + self._growing_round()
        if self.plain_starts is not None:
            state.starts = _focused(self.values, self.plain_starts)

    @property
    def _counts_transitions(self) -> bool:
        has_room = len(self.state.transitions) < MAX_TRANSITIONS and self.values.q.size <= MAX_LOOKAHEAD_PAIRS
        return self.rule.looks_ahead and self.source.recurs and has_room

    @property
    def _looks_ahead(self) -> bool:
        return len(self.state.transitions) > 0 and self.values.q.size <= MAX_LOOKAHEAD_PAIRS

    def _lookahead(self, most_steps: float = math.inf) -> Lookahead:
        steps = self.rule.max_steps or LEARNING_LIMIT
        if self.state.total.truncated:  # a log does not say where its limit is, but a cut episode shows it
            steps = self.state.longest
        return Lookahead(self.state.transitions.records(), self.values, self.rule.gamma, int(min(steps, most_steps)))

    def _scout_if_due(self) -> None:
        if self.done < self.rule.scouted and self._looks_ahead and len(self.state.transitions) < SCOUT_TRANSITIONS:
            self.values.behavior[:] = self._lookahead(SCOUT_STEPS).scouting()
            self._changed = None


def _renumbered(parts: RoundParts, numbers: np.ndarray, actions: int) -> RoundParts:
    """A shard's parts, with the learner's numbers for the states in place of the worker's."""
    samples, transitions, masks = parts.samples, parts.transitions, parts.masks
    return parts._replace(
        samples=Part(renumbered_pairs(samples.keys, numbers, actions), samples.records),
        transitions=Part(renumbered_keys(transitions.keys, numbers, actions), transitions.records),
        masks=masks and Part(numbers[masks.keys], masks.records),
    )


def _has_settled(values: ActionValues, halfway: np.ndarray, final: np.ndarray) -> bool:
    """Whether the later half of the episodes changed next to nothing, by Q and over the states as they were visited."""
    q = values.q
    states = np.arange(len(halfway))
    if not len(halfway) or not np.nan_to_num(q).any():
        return False
    stake = np.nan_to_num(np.fmax.reduce(q, axis=1) - np.fmin.reduce(q, axis=1))
    change = stake.copy()  # in the states that were met later
    change[states] = np.fmin(stake[states], np.abs(q[states, final[states]] - q[states, halfway]))
    return bool((values.visits * change).sum() <= SETTLED * (values.visits * stake).sum())


def _focused(values: ActionValues, plain: np.ndarray) -> np.ndarray:
    """Most starts go to the states where the best action is not yet clear of all others."""
    error = np.nan_to_num(figures(values.records()).stderr, nan=np.inf).reshape(values.q.shape)
    error[values.counts < FOCUS_COUNT] = np.inf
    states = np.arange(len(error))
    best = values.greedy.argmax(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        lead = values.q[states, best, None] - values.q
        clear = lead >= FOCUS_ERRORS * np.hypot(error, error[states, best, None])
    clear[states, best] = True
    undecided = plain * (values.available & ~clear).any(axis=1)
    if not undecided.any():
        return plain
    return np.asarray(FOCUS_SHARE * undecided / undecided.sum() + (1 - FOCUS_SHARE) * plain)
