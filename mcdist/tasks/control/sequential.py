"""Small rounds on a table, such as the book's one episode at a time, with no call from Python between them."""

from typing import Any, NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.estimators.tallies.cells import Cells, empty
from mcdist.estimators.terms.backward import Steps
from mcdist.estimators.terms.visits import visit_buffers
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import endless
from mcdist.problems.table import alias, wavefront
from mcdist.problems.table.source import TableSource, refresh
from mcdist.run.totals import Counts
from mcdist.tasks.control.improve import DONE, Q_LEARNING, ActionValues, Rule, improve
from mcdist.tasks.control.rounds import Room, gains, make_room, tally_block
from mcdist.tasks.control.transitions import Transitions, count_steps


class Sampler(NamedTuple):
    """A table source, as the kernel takes it."""

    walk: wavefront.Walk
    rows: alias.Rows
    block: wavefront.Room
    reward: np.ndarray
    pair: np.ndarray


@kernel
def _rounds(
    values: ActionValues,
    transitions: Any,
    rule: Rule,
    sampler: Sampler,
    stop: int,
    ratio: Any,
    best: Any,
    visits: Any,
    room: Room,
) -> tuple[int, int, bool]:
    """Returns the steps, the cut episodes, and whether it stopped at a round that did not fit in the block."""
    front, episode, outcome, cut = sampler.block
    actions, played, truncated = values.q.shape[1], 0, 0
    while values.progress[DONE] < stop:
        cut = cut[: stop - values.progress[DONE]]
        size, _ = wavefront.sample(sampler.walk, front, values.progress[DONE], episode, outcome, cut)
        if size < 0:
            return played, truncated, True
        steps = Steps(episode[:size], outcome[:size], sampler.reward)
        if transitions is not None:
            if transitions.room[0] < size:
                break
            count_steps(transitions, steps, sampler.pair, actions, cut, room.counters, size)
        revisits = tally_block(rule, steps, sampler.pair, len(cut), actions, ratio, best, visits, room)
        pairs = room.touched.keys[: room.touched.used[0]]
        changed = improve(values, rule, pairs, room.touched.records, len(cut), revisits)
        empty(room.touched)
        refresh(sampler.walk.slots, sampler.rows, values.changed[:changed], values.behavior, values.greedy, ratio)
        played += size
        for e in range(len(cut)):
            truncated += cut[e]
    return played, truncated, False


class SmallRounds:
    """Rounds of `size` episodes. They keep the source's rows up to date themselves."""

    def __init__(self, source: TableSource, rule: Rule, size: int) -> None:
        self.source, self.rule, self.size = source, rule, size
        self.scratch, self.cells, self.reward = Scratch(), Cells(), gains(source.outcomes.reward, rule)

    def run(self, values: ActionValues, transitions: Transitions | None, stop: int, length: float) -> Counts:
        """Learn until `stop` episodes are done. `length` is their number of steps, roughly."""
        source, rule, size, scratch = self.source, self.rule, self.size, self.scratch
        best, counts = values.best if rule.method == Q_LEARNING else None, Counts(stop - int(values.progress[DONE]))
        while values.progress[DONE] < stop:
            steps = scratch.room = max(scratch.room, int(4 * size * length) + 1024)
            block = wavefront.make_room(scratch, size, steps)
            sampler = Sampler(source.walk(), source.rows, block, self.reward, source.outcomes.pair)
            visits = visit_buffers(scratch, "visits", steps, size, values.q.size) if source.recurs else None
            room = make_room(scratch, self.cells, values.q.size, rule, size, steps)
            slots = None if transitions is None else transitions.reserve(2 * steps)
            ratio = source.outcomes.ratio(0)
            played, truncated, overflowed = _rounds(values, slots, rule, sampler, stop, ratio, best, visits, room)
            counts.add(Counts(0, played, truncated))
            if overflowed:
                if steps > MAX_BLOCK_STEPS:
                    raise endless(MAX_BLOCK_STEPS // size)
                scratch.room *= 4
        return counts
