"""The worker's side of a round: a block of episodes becomes samples of action values.

A step limit is part of the problem, so a cut ends the return, as it does in the policy's value. Leaving cut
episodes out would leave only those that ended in time, and favour any gamble on ending.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from mcdist.core.episodes import Episodes
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.base import Part
from mcdist.estimators.tallies.cells import Cells, Touched, add_cells, row_of
from mcdist.estimators.terms import backward
from mcdist.estimators.terms.backward import Steps
from mcdist.estimators.terms.samples import Samples, samples
from mcdist.estimators.terms.visits import Visits, find_visits, visit_buffers
from mcdist.kernels.jit import inline, kernel
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.run.totals import Counts, ShardResult
from mcdist.run.worker import Reducer
from mcdist.tasks.control.improve import AT_LIMIT, Q_LEARNING, Rule
from mcdist.tasks.control.transitions import Transitions

# Counting is a third of a step's cost, so past a shard's first steps only one step in so many is counted.
ALL_COUNTED, ONE_COUNTED_IN = 1 << 17, 16
MAX_LOOKAHEAD_PAIRS = 1 << 18  # past so many, looking ahead would take minutes


class Room(NamedTuple):
    """Buffers for a block, and the round's tally."""

    by_episode: Samples
    by_step: Samples
    counters: np.ndarray  # by episode
    touched: Touched


def gains(reward: np.ndarray, rule: Rule) -> np.ndarray:
    return reward if rule.sign == 1 else -reward


def make_room(scratch: Scratch, cells: Cells, pairs: int, rule: Rule, episodes: int, steps: int) -> Room:
    return Room(
        by_episode=samples(scratch, "start", episodes),
        by_step=samples(scratch, "each", steps),
        counters=scratch("counters", episodes, np.int32),
        touched=cells.reserve(pairs, moments.WIDTH if rule.weighs else moments.NARROW),
    )


@inline
def _one_step_targets(rule: Rule, steps: Steps, pair: np.ndarray, best: np.ndarray, actions: int, room: Room) -> None:
    """Q-learning's R + gamma max Q(s'), which is R alone on an episode's last step.

    A step at the limit has no s'. Whether or not it ended the episode, it has next to no weight, so that it
    counts only for a pair that is never taken sooner.
    """
    later, weight, length = room.by_episode.x, room.by_episode.d, room.counters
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
        room.by_step.x[i] = weight[e] * (steps.reward[o] + rule.gamma * later[e])
        room.by_step.d[i] = weight[e]
        state = pair[o] // np.uint32(actions)
        later[e] = best[state] if state < len(best) else 0.0
        weight[e] = 1.0


@inline
def _add(rule: Rule, steps: Steps, pair: np.ndarray, visits: Any, room: Room, d: Any, exponent: Any) -> int:
    """Tally the returns of every visit, or of first visits. Returns the number of steps that revisit a pair."""
    x, found = room.by_step.x, len(steps.episode)
    if visits is not None:
        _, found = find_visits(steps.episode, steps.outcome, pair, visits)
        if not rule.every_visit:
            for step in visits.first_step[:found]:
                row = row_of(room.touched, pair[steps.outcome[step]])
                moments.add_sample(room.touched.records[row], step, x, d, exponent, True)
            return len(steps.episode) - found
    add_cells(room.touched, pair, steps.outcome, x, d, exponent, True)
    return len(steps.episode) - found


@kernel
def tally_block(
    rule: Rule,
    steps: Steps,
    pair: np.ndarray,
    episodes: int,
    actions: int,
    ratio: Any,
    best: Any,
    visits: Visits | None,
    room: Room,
) -> int:
    """`ratio` is for off-policy control, `best` for Q-learning, and `visits` for where pairs may recur.

    Returns the number of steps that were found to revisit a pair.
    """
    start, by_step = room.by_episode, room.by_step
    if best is not None:
        _one_step_targets(rule, steps, pair, best, actions, room)
        add_cells(room.touched, pair, steps.outcome, by_step.x, by_step.d, None, True)
        return 0
    if ratio is None:
        backward.on_policy(steps, rule.gamma, start.x[:episodes], by_step.x)
        return _add(rule, steps, pair, visits, room, None, None)
    else:  # noqa: RET505  # Numba drops only an explicit branch
        backward.off_policy(
            steps, ratio, rule.gamma, None, None, start.x[:episodes], start.d, start.exponent, None, by_step
        )
        return _add(rule, steps, pair, visits, room, by_step.d, by_step.exponent)


class RoundReducer(Reducer):
    """Tallies each pair's samples, its transitions for looking ahead, and the behavior's returns if `scored`."""

    def __init__(self, rule: Rule, scored: bool, source: Source) -> None:
        self.rule, self.scored = rule, scored
        self.counts_transitions = rule.looks_ahead and source.recurs and source.pairs <= MAX_LOOKAHEAD_PAIRS
        self.finds_visits = source.recurs and rule.method != Q_LEARNING
        self.scratch, self.cells, self.transitions = Scratch(), Cells(), Transitions()
        self.reward = self.gain = np.zeros(0)

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.cells.drain()
        self.transitions = Transitions(len(self.transitions))
        self.counts = Counts()
        self.longest = self.counted = 0
        self.best = snapshot and snapshot.bootstrap
        self.ends = np.array([shard.stop])
        self.returns = moments.new_records(1)

    def add(self, block: Episodes) -> None:
        outcomes = block.outcomes
        episodes, size = len(block.cut), len(block.episode)
        pairs = outcomes.states * outcomes.actions
        if outcomes.reward is not self.reward or self.reward.flags.writeable:  # a table's never change
            self.reward, self.gain = outcomes.reward, gains(outcomes.reward, self.rule)
        steps = Steps(block.episode, block.outcome, self.gain)
        room = make_room(self.scratch, self.cells, pairs, self.rule, episodes, size)
        visits = visit_buffers(self.scratch, "visits", size, episodes, pairs) if self.finds_visits else None
        if self.counts_transitions and self.counted <= ALL_COUNTED + self.counts.steps // ONE_COUNTED_IN:
            self.counted += size
            self.transitions.count(steps, outcomes.pair, outcomes.actions, block.cut, room.counters)
        self.longest = max(self.longest, int(block.longest))
        ratio = outcomes.ratio(0)
        revisits = tally_block(
            self.rule, steps, outcomes.pair, episodes, outcomes.actions, ratio, self.best, visits, room
        )
        if revisits and self.rule.every_visit:
            self.finds_visits = False  # the learner needs to hear only that there are some
        self.counts.add(Counts(episodes, size, int(np.count_nonzero(block.cut)), revisits))
        if self.scored:
            backward.on_policy(steps, self.rule.gamma, room.by_episode.x, None)
            moments.add_by_stretch(self.returns, self.ends, block.first, room.by_episode.x, None, None, True)

    def finish(self, notes: dict[str, Any]) -> Any:
        parts = [Part(self.ends, self.returns), Part(*self.cells.drain()), self.transitions.listed()]
        return ShardResult(self.counts, parts, notes | {"longest": self.longest}).to_arrow()
