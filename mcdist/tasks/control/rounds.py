"""The worker's side of a round: a block of episodes becomes samples of action values.

A step limit is part of the problem, so a cut ends the return, as it does in the policy's value. Leaving cut
episodes out would leave only those that ended in time, and favour any gamble on ending.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from mcdist.core.episodes import Episodes, Outcomes
from mcdist.estimators import moments, returns
from mcdist.estimators.cells import Cells, Touched, add_cells, empty, row_of
from mcdist.estimators.returns import Samples, Steps, samples
from mcdist.estimators.tally import Part
from mcdist.estimators.totals import Counts, ShardResult
from mcdist.estimators.visits import Visits, find_visits, visit_buffers
from mcdist.kernels.jit import inline, kernel
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.problems.table import alias, wavefront
from mcdist.problems.table.source import refresh
from mcdist.run.worker import Reducer
from mcdist.tasks.control.improve import AT_LIMIT, DONE, OFF_POLICY, Q_LEARNING, ActionValues, Rule, improve
from mcdist.tasks.control.transitions import Transitions, count_steps, last_states

# Counting is a third of a step's cost, so past a shard's first steps only one step in so many is counted.
ALL_COUNTED, ONE_COUNTED_IN = 1 << 17, 16


class Room(NamedTuple):
    """Buffers for a block, and the round's tally."""

    by_episode: Samples
    by_step: Samples
    counters: np.ndarray  # by episode
    touched: Touched


def gains(outcomes: Outcomes, rule: Rule) -> np.ndarray:
    return outcomes.reward if rule.sign == 1 else -outcomes.reward


def make_room(scratch: Scratch, cells: Cells, pairs: int, rule: Rule, episodes: int, steps: int) -> Room:
    weighs = rule.method in (OFF_POLICY, Q_LEARNING)
    return Room(
        by_episode=samples(scratch, "start", episodes),
        by_step=samples(scratch, "each", steps),
        counters=scratch("counters", episodes, np.int32),
        touched=cells.reserve(pairs, moments.WIDTH if weighs else moments.NARROW),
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
        returns.on_policy(steps, rule.gamma, start.x[:episodes], by_step.x)
        return _add(rule, steps, pair, visits, room, None, None)
    else:  # noqa: RET505  # Numba drops only an explicit branch
        returns.off_policy(
            steps, ratio, rule.gamma, None, None, start.x[:episodes], start.d, start.exponent, None, by_step
        )
        return _add(rule, steps, pair, visits, room, by_step.d, by_step.exponent)


class Sampler(NamedTuple):
    """A table source, taken apart for `small_rounds`."""

    walk: wavefront.Walk
    rows: alias.Rows
    block: wavefront.Room
    reward: np.ndarray
    pair: np.ndarray


@kernel
def small_rounds(
    values: ActionValues,
    transitions: Any,
    rule: Rule,
    sampler: Sampler,
    stop: int,
    ratio: Any,
    best: Any,
    visits: Any,
    room: Room,
    totals: np.ndarray,
) -> None:
    """Rounds of len(sampler.block.cut) episodes, with no call from Python between them.

    Adds the steps, the cut episodes and the new transitions to `totals`. Stops early if short of room.
    """
    front, episode, outcome, cut = sampler.block
    actions = values.q.shape[1]
    while values.progress[DONE] < stop and totals[2] <= len(episode):
        first = values.progress[DONE]
        cut = cut[: stop - first]
        size, _ = wavefront.sample(sampler.walk, front, first, episode, outcome, cut)
        if size < 0:
            break
        steps = Steps(episode[:size], outcome[:size], sampler.reward)
        revisits = tally_block(rule, steps, sampler.pair, len(cut), actions, ratio, best, visits, room)
        if transitions is not None:
            last_states(cut, room.counters)
            totals[2] += count_steps(transitions, steps, sampler.pair, actions, room.counters, 0, size)
        pairs = room.touched.keys[: room.touched.used[0]]
        changed = improve(values, rule, pairs, room.touched.records, len(cut), revisits)
        empty(room.touched)
        refresh(sampler.walk.slots, sampler.rows, values.changed[:changed], values.behavior, values.greedy, ratio)
        totals[0] += size
        for e in range(len(cut)):
            totals[1] += cut[e]


@dataclass
class RoundTallying:
    """Makes the reducer of a round. `scored` asks for the behavior's mean return too."""

    rule: Rule
    scored: bool

    def __call__(self, source: Source) -> "RoundReducer":
        return RoundReducer(self, source)


class RoundReducer(Reducer):
    """Tallies the behavior's returns and each pair's samples, with its transitions if states may recur."""

    def __init__(self, spec: RoundTallying, source: Source) -> None:
        self.rule = spec.rule
        self.scored = spec.scored
        self.recurs = source.recurs
        self.finds_visits = source.recurs and spec.rule.method != Q_LEARNING
        self.scratch = Scratch()
        self.cells = Cells()

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.cells.drain()
        self.transitions = Transitions()
        self.counts = Counts()
        self.longest = self.counted = 0
        self.best = snapshot and snapshot.bootstrap
        self.ends = np.array([shard.stop])
        self.returns = moments.new_records(1)

    def add(self, block: Episodes) -> None:
        outcomes = block.outcomes
        episodes, size = len(block.cut), len(block.episode)
        pairs = outcomes.states * outcomes.actions
        steps = Steps(block.episode, block.outcome, gains(outcomes, self.rule))
        room = make_room(self.scratch, self.cells, pairs, self.rule, episodes, size)
        visits = visit_buffers(self.scratch, "visits", size, episodes, pairs) if self.finds_visits else None
        if self.recurs and self.counted <= ALL_COUNTED + self.counts.steps // ONE_COUNTED_IN:
            self.counted += size
            self.transitions.count(steps, outcomes.pair, block.cut, outcomes.actions, room.counters)
        self.longest = max(self.longest, int(block.longest))
        ratio = outcomes.ratio(0)
        revisits = tally_block(
            self.rule, steps, outcomes.pair, episodes, outcomes.actions, ratio, self.best, visits, room
        )
        if revisits and self.rule.every_visit:
            self.finds_visits = False  # the learner needs to hear only that there are some
        self.counts.add(Counts(episodes, size, int(np.count_nonzero(block.cut)), revisits))
        if self.scored:
            returns.on_policy(steps, self.rule.gamma, room.by_episode.x, None)
            moments.add_segments(self.returns, self.ends, block.first, room.by_episode.x, None, None, True)

    def finish(self, notes: dict[str, Any]) -> Any:
        parts = [Part(self.ends, self.returns), Part(*self.cells.drain()), self.transitions.listed()]
        return ShardResult(self.counts, parts, notes | {"longest": self.longest}).to_arrow()
