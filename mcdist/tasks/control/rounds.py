"""The worker's side of a round: a block of episodes becomes samples of action values."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from mcdist.core.episodes import Episodes
from mcdist.estimators import moments, returns
from mcdist.estimators.batch import Counts, Tally
from mcdist.estimators.returns import Samples, Steps
from mcdist.estimators.tally import Cells, samples, visit_buffers
from mcdist.estimators.visits import Visits, collect, find_visits
from mcdist.kernels.jit import inline, kernel
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.problems.table import alias, wavefront
from mcdist.problems.table.source import refresh
from mcdist.tasks.control.improve import Knowledge, Rule, improve


class Room(NamedTuple):
    """Buffers by episode, by step and by visit, and the round's tally."""

    start: Samples
    each: Samples
    once: Samples
    records: np.ndarray
    touched: np.ndarray


def make_room(scratch: Scratch, cells: Cells, episodes: int, steps: int) -> Room:
    by = [samples(scratch, name, size) for name, size in (("start", episodes), ("each", steps), ("once", steps))]
    return Room(by[0], by[1], by[2], cells.records, cells.touched)


@inline
def _bootstrapped(
    steps: Steps, pair: np.ndarray, cut: np.ndarray, best: np.ndarray, actions: int, gamma: float, room: Room
) -> None:
    """R + gamma max Q(s'). Where an episode was cut, s' is unknown and the step has no weight."""
    later, known = room.start.x, room.start.d
    for e in range(len(cut)):
        later[e], known[e] = 0.0, not cut[e]
    for back in range(len(steps.episode)):
        i = uint64(len(steps.episode) - 1 - back)
        e, o = steps.episode[i], steps.outcome[i]
        room.each.x[i], room.each.d[i] = known[e] * (steps.reward[o] + gamma * later[e]), known[e]
        state = pair[o] // np.uint32(actions)
        later[e], known[e] = best[state] if state < len(best) else 0.0, 1.0


@inline
def _add(
    rule: Rule, steps: Steps, pair: np.ndarray, episodes: int, visits: Any, room: Room, d: Any, exponent: Any
) -> int:
    x = room.each.x[: len(steps.episode)]
    if visits is not None:
        found = find_visits(steps.episode, steps.outcome, episodes, pair, visits)
        if not rule.every_visit:
            collect(visits, found, x, d, exponent, False, room.once)
            outcome, once = visits.outcome[:found], room.once
            if d is None:
                moments.add_cells(room.records, room.touched, pair, outcome, once.x, None, None, True)
            else:
                moments.add_cells(room.records, room.touched, pair, outcome, once.x, once.d, once.exponent, True)
            return len(x) - found
    else:
        found = len(x)
    moments.add_cells(room.records, room.touched, pair, steps.outcome, x, d, exponent, True)
    return len(x) - found


@kernel
def tally_block(
    rule: Rule,
    steps: Steps,
    pair: np.ndarray,
    cut: np.ndarray,
    actions: int,
    ratio: Any,
    best: Any,
    visits: Visits | None,
    room: Room,
) -> int:
    """`ratio` is for off-policy control, `best` for Q-learning, and `visits` for where a pair may recur.

    Returns the number of steps that revisit a pair.
    """
    start, each, episodes = room.start, room.each, len(cut)
    if best is not None:
        _bootstrapped(steps, pair, cut, best, actions, rule.gamma, room)
        moments.add_cells(room.records, room.touched, pair, steps.outcome, each.x, each.d, None, True)
        return 0
    if ratio is None:
        returns.on_policy(steps, rule.gamma, start.x[:episodes], each.x)
        return _add(rule, steps, pair, episodes, visits, room, None, None)
    else:  # noqa: RET505  # Numba drops only an explicit branch
        returns.off_policy(
            steps, ratio, rule.gamma, None, None, start.x[:episodes], start.d, start.exponent, each, True
        )
        for i in range(len(steps.episode)):  # a cut episode has no return to learn from
            if cut[steps.episode[i]]:
                each.x[i] = each.d[i] = 0.0
        return _add(rule, steps, pair, episodes, visits, room, each.d, each.exponent)


class Sampler(NamedTuple):
    """A table source, taken apart for `small_rounds`."""

    walk: wavefront.Walk
    rows: alias.Rows
    block: wavefront.Room
    reward: np.ndarray
    pair: np.ndarray
    drained: np.ndarray


@kernel
def small_rounds(
    known: Knowledge,
    rule: Rule,
    sampler: Sampler,
    first: int,
    stop: int,
    ratio: Any,
    best: Any,
    visits: Any,
    room: Room,
    totals: np.ndarray,
) -> int:
    """Rounds of len(sampler.block.cut) episodes, with no call from Python between them.

    Adds the steps and the cut episodes to `totals`. Returns where it stopped: early, if short of room.
    """
    front, episode, outcome, cut = sampler.block
    while first < stop:
        cut = cut[: stop - first]
        size, _ = wavefront.sample(sampler.walk, front, first, episode, outcome, cut)
        if size < 0:
            break
        steps = Steps(episode[:size], outcome[:size], sampler.reward)
        revisits = tally_block(rule, steps, sampler.pair, cut, known.q.shape[1], ratio, best, visits, room)
        pairs = room.touched[1 : 1 + room.touched[0]]
        moments.drain(room.records, room.touched, sampler.drained)
        changed = improve(known, rule, pairs, sampler.drained, len(cut), revisits)
        refresh(sampler.walk.slots, sampler.rows, known.changed[:changed], known.behavior, known.greedy, ratio)
        totals[0] += size
        for e in range(len(cut)):
            totals[1] += cut[e]
        first += len(cut)
    return first


@dataclass
class Rollouts:
    """Makes the reducer of a round. `scored` asks for the behavior's mean return too."""

    rule: Rule
    scored: bool

    def __call__(self, source: Source) -> "RolloutReducer":
        return RolloutReducer(self, source)


class RolloutReducer:
    def __init__(self, spec: Rollouts, source: Source) -> None:
        self.rule, self.scored, self.recurs = spec.rule, spec.scored, source.recurs
        self.scratch, self.cells = Scratch(), Cells()

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.cells.drain()
        self.counts, self.best = Counts(), snapshot and snapshot.bootstrap
        self.ends, self.returns = np.array([shard.stop]), moments.new_records(1)

    def add(self, block: Episodes) -> None:
        outcomes, episodes, size = block.outcomes, len(block.cut), len(block.episode)
        steps, pairs = Steps(block.episode, block.outcome, outcomes.reward), outcomes.states * outcomes.actions
        room = make_room(self.scratch, self.cells.reserve(pairs), episodes, size)
        visits = visit_buffers(self.scratch, "visits", size, episodes, pairs) if self.recurs else None
        revisits = tally_block(
            self.rule, steps, outcomes.pair, block.cut, outcomes.actions, outcomes.ratio(0), self.best, visits, room
        )
        self.counts.add(Counts(episodes, size, int(np.count_nonzero(block.cut)), revisits))
        if self.scored:
            returns.on_policy(steps, self.rule.gamma, room.start.x, None)
            moments.add_segments(self.returns, self.ends, block.first, room.start.x, None, None, True)

    def finish(self) -> Tally:
        return Tally(self.counts, [(self.ends, self.returns), self.cells.drain()])
