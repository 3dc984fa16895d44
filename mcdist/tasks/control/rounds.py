"""The worker's side of a round: a block of episodes becomes samples of action values.

A step limit is part of the problem, so a cut ends the return, as it does in the policy's value. Leaving cut
episodes out would leave only those that ended in time, and favour any gamble on ending.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy import uint64

from mcdist.core.episodes import Episodes, Outcomes
from mcdist.counted.counter import CountedSteps, TransitionCounter
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.base import Part
from mcdist.estimators.tallies.cells import Cells, Touched, add_cells, row_of
from mcdist.estimators.terms import backward
from mcdist.estimators.terms.backward import Steps
from mcdist.estimators.terms.samples import Samples, samples
from mcdist.estimators.terms.visits import SortedVisits, find_visits, visit_buffers
from mcdist.kernels.jit import inline, kernel
from mcdist.kernels.scratch import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.run.shard_result import Counts, ShardResult
from mcdist.run.worker import Reducer
from mcdist.tasks.control.improve import AT_LIMIT, Q_LEARNING, UpdateRule

# Counting is a third of a step's cost, so past a shard's first steps only one step in so many is counted.
ALL_COUNTED, ONE_COUNTED_IN = 1 << 17, 16
MAX_LOOKAHEAD_PAIRS = 1 << 18  # past so many, looking ahead would take minutes


class RoundBuffers(NamedTuple):
    """Buffers for a block, and the round's tally."""

    by_episode: Samples
    by_step: Samples
    counters: np.ndarray  # by episode
    touched: Touched


class RoundParts(NamedTuple):
    """What a shard of a round returns."""

    returns: Part  # of the behavior
    samples: Part  # by pair
    transitions: Part
    masks: Part | None = None  # if the env has them: each state with each mask that it came with


def gains(reward: np.ndarray, rule: UpdateRule) -> np.ndarray:
    return reward if rule.sign == 1 else -reward


def round_buffers(
    scratch: Scratch, cells: Cells, pairs: int, rule: UpdateRule, episodes: int, steps: int
) -> RoundBuffers:
    return RoundBuffers(
        by_episode=samples(scratch, "start", episodes),
        by_step=samples(scratch, "each", steps),
        counters=scratch("counters", episodes, np.int32),
        touched=cells.reserve(pairs, moments.WIDTH if rule.weighs else moments.NARROW),
    )


@inline
def _one_step_targets(
    rule: UpdateRule, steps: Steps, pair: np.ndarray, best: np.ndarray, actions: int, buffers: RoundBuffers
) -> None:
    """Q-learning's R + gamma max Q(s'), which is R alone on an episode's last step.

    A step at the limit has no s'. Whether or not it ended the episode, it has next to no weight, so that it
    counts only for a pair that is never taken sooner.
    """
    later, weight = buffers.by_episode.x, buffers.by_episode.d
    length = buffers.counters
    for e in range(len(length)):
        length[e] = 0
    for e in steps.episode:
        length[e] += 1
    for e in range(len(length)):
        later[e] = 0.0
        weight[e] = AT_LIMIT if length[e] == rule.max_steps else 1.0
    for back in range(len(steps.episode)):
        i = uint64(len(steps.episode) - 1 - back)
        e, o = steps.episode[i], steps.outcome[i]
        buffers.by_step.x[i] = weight[e] * (steps.reward[o] + rule.gamma * later[e])
        buffers.by_step.d[i] = weight[e]
        state = pair[o] // np.uint32(actions)
        later[e] = best[state] if state < len(best) else 0.0
        weight[e] = 1.0


@inline
def _add(
    rule: UpdateRule,
    steps: Steps,
    pair: np.ndarray,
    count: np.ndarray | None,
    visits: SortedVisits | None,
    buffers: RoundBuffers,
    d: np.ndarray | None,
    exponent: np.ndarray | None,
) -> int:
    """Tally the returns of every visit, or of first visits. Returns the number of steps that revisit a pair."""
    revisits = 0
    if visits is not None:
        _, first_visits = find_visits(steps.episode, steps.outcome, pair, visits)
        revisits = len(steps.episode) - first_visits
        if not rule.every_visit:
            for step in visits.first_step[:first_visits]:
                _add_step(steps, step, pair, count, buffers, d, exponent)
            return revisits
    if count is None:
        add_cells(buffers.touched, pair, steps.outcome, buffers.by_step.x, d, exponent, True)
    else:
        for step in range(len(steps.episode)):
            _add_step(steps, step, pair, count, buffers, d, exponent)
    return revisits


@inline
def _add_step(
    steps: Steps,
    step: int,
    pair: np.ndarray,
    count: np.ndarray | None,
    buffers: RoundBuffers,
    d: np.ndarray | None,
    exponent: np.ndarray | None,
) -> None:
    touched, x = buffers.touched, buffers.by_step.x
    cell = pair[steps.outcome[step]]
    if count is None:
        moments.add_sample(touched.records[row_of(touched, cell)], step, x, d, exponent, True)
    elif count[steps.episode[step]] > 0:
        moments.add_copies(
            touched.records[row_of(touched, cell)], count[steps.episode[step]], step, x, d, exponent, True
        )


@kernel
def tally_block(
    rule: UpdateRule,
    steps: Steps,
    pair: np.ndarray,
    episodes: int,
    actions: int,
    ratio: np.ndarray | None,
    count: np.ndarray | None,
    best: np.ndarray | None,
    visits: SortedVisits | None,
    buffers: RoundBuffers,
) -> int:
    """`ratio` is for off-policy control, `count` for a log's counts, `best` for Q-learning, and `visits` for where
    pairs may recur. Returns the number of steps that were found to revisit a pair.
    """
    start, by_step = buffers.by_episode, buffers.by_step
    if best is not None:
        _one_step_targets(rule, steps, pair, best, actions, buffers)
        add_cells(buffers.touched, pair, steps.outcome, by_step.x, by_step.d, None, True)
        return 0
    if ratio is None:
        backward.on_policy(steps, rule.gamma, start.x[:episodes], by_step.x)
        return _add(rule, steps, pair, count, visits, buffers, None, None)
    else:  # noqa: RET505  # Numba drops only an explicit branch
        backward.off_policy(
            steps, ratio, rule.gamma, None, None, start.x[:episodes], start.d, start.exponent, None, by_step
        )
        return _add(rule, steps, pair, count, visits, buffers, by_step.d, by_step.exponent)


class RoundReducer(Reducer):
    """Tallies each pair's samples, its transitions for looking ahead, and if asked the behavior's returns."""

    def __init__(self, rule: UpdateRule, keeps_returns: bool, source: Source) -> None:
        self.rule, self.keeps_returns = rule, keeps_returns
        self.counts_transitions = rule.looks_ahead and source.recurs and source.numbering.pairs <= MAX_LOOKAHEAD_PAIRS
        self.finds_visits = source.recurs and rule.method != Q_LEARNING
        self.scratch, self.cells, self.transitions = Scratch(), Cells(), TransitionCounter()
        self._reward = self._gain = np.zeros(0)

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.cells.drain()
        self.transitions = TransitionCounter(len(self.transitions))
        self.counts = Counts()
        self.longest = self.counted_steps = 0
        self.best = snapshot.bootstrap if snapshot else None
        self.returns = Part(np.array([shard.stop]), moments.new_records(1))
        self.masks: list[np.ndarray] = []

    def add(self, block: Episodes) -> None:
        outcomes, scratch = block.outcomes, self.scratch
        episodes, size = len(block.cut), len(block.episode)
        pairs = outcomes.states * outcomes.actions
        steps = Steps(block.episode, block.outcome, self._gains(outcomes))
        buffers = round_buffers(scratch, self.cells, pairs, self.rule, episodes, size)
        visits = visit_buffers(scratch, "visits", size, episodes, pairs) if self.finds_visits else None
        self._count_transitions(block, steps, buffers)
        counts = Counts.of(block)
        counts.revisits = tally_block(
            self.rule, steps, outcomes.pair, episodes, outcomes.actions,
            outcomes.ratio(0), block.count, self.best, visits, buffers,
        )  # fmt: skip
        if counts.revisits and self.rule.every_visit:
            self.finds_visits = False  # the learner needs to hear only that there are some
        self.counts.add(counts)
        self.longest = max(self.longest, _longest(block))
        if self.keeps_returns:
            self._add_returns(block, steps, buffers.by_episode.x)
        if outcomes.legal is not None:
            self.masks.append(np.unique(np.column_stack([outcomes.state, outcomes.legal]), axis=0))

    def _gains(self, outcomes: Outcomes) -> np.ndarray:
        if outcomes.reward is not self._reward or self._reward.flags.writeable:  # a table's never change
            self._reward = outcomes.reward
            self._gain = gains(outcomes.reward, self.rule)
        return self._gain

    def _count_transitions(self, block: Episodes, steps: Steps, buffers: RoundBuffers) -> None:
        if not self.counts_transitions or self.counted_steps > ALL_COUNTED + self.counts.steps // ONE_COUNTED_IN:
            return
        self.counted_steps += len(block.episode)
        pair, actions = block.outcomes.pair, block.outcomes.actions
        counted = CountedSteps(steps.episode, steps.outcome, pair, steps.reward, block.cut, buffers.counters, actions)
        self.transitions.count(counted, block.count)

    def _add_returns(self, block: Episodes, steps: Steps, returns: np.ndarray) -> None:
        ends, records = self.returns
        backward.on_policy(steps, self.rule.gamma, returns, None)
        if block.count is None:
            moments.add_by_stretch(records, ends, block.first, returns, None, None, True)
        else:
            moments.add_counted(records, np.zeros(len(returns), np.int64), block.count, returns, None, None, True)

    def finish(self, notes: dict[str, object]) -> pa.RecordBatch:
        parts = [self.returns, Part(*self.cells.drain()), Part(*self.transitions.listed())]
        if self.masks:
            masks = np.unique(np.concatenate(self.masks), axis=0)
            parts.append(Part(masks[:, 0].astype(np.int64), masks[:, 1:].astype(float)))
        return ShardResult(self.counts, parts, notes | {"longest": self.longest}).to_arrow()


def _longest(block: Episodes) -> int:
    if block.count is None:
        return int(block.longest)
    return int(np.bincount(block.episode).max(where=block.count > 0, initial=0))
