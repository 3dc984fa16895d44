"""Small rounds on a table, such as the book's one episode at a time, with no call from Python between them."""

from typing import NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.counted.counter import CountedSteps, HashTable, TransitionCounter, count_steps
from mcdist.estimators.tallies.cells import Cells, empty
from mcdist.estimators.terms.backward import Steps
from mcdist.estimators.terms.visits import SortedVisits, visit_buffers
from mcdist.kernels.jit import kernel
from mcdist.kernels.scratch import Scratch
from mcdist.problems.played import endless
from mcdist.problems.table import alias, wavefront
from mcdist.problems.table.source import TableSource, refresh
from mcdist.run.shard_result import Counts
from mcdist.tasks.control.improve import DONE, Q_LEARNING, ActionValues, UpdateRule, improve
from mcdist.tasks.control.rounds import RoundBuffers, gains, round_buffers, tally_block


class TableArrays(NamedTuple):
    """A table source, as the kernel takes it."""

    walk: wavefront.Walk
    rows: alias.StateRows
    block: wavefront.BlockBuffers
    reward: np.ndarray
    pair: np.ndarray


@kernel
def _rounds(
    values: ActionValues,
    transitions: HashTable | None,
    rule: UpdateRule,
    sampler: TableArrays,
    stop: int,
    ratio: np.ndarray | None,
    best: np.ndarray | None,
    visits: SortedVisits | None,
    buffers: RoundBuffers,
) -> tuple[int, int, bool]:
    """Returns the steps, the cut episodes, and whether it stopped at a round that did not fit in the block."""
    front, episode, outcome, cut = sampler.block
    actions = values.q.shape[1]
    played = truncated = 0
    while values.progress[DONE] < stop:
        cut = cut[: stop - values.progress[DONE]]
        size, _ = wavefront.sample(sampler.walk, front, values.progress[DONE], episode, outcome, cut)
        if size < 0:
            return played, truncated, True
        steps = Steps(episode[:size], outcome[:size], sampler.reward)
        if transitions is not None:
            if transitions.room[0] < size:
                break
            counted = CountedSteps(
                steps.episode, steps.outcome, sampler.pair, steps.reward, cut, buffers.counters, actions
            )
            count_steps(transitions, counted, None, size)
        revisits = tally_block(rule, steps, sampler.pair, len(cut), actions, ratio, None, best, visits, buffers)
        touched = buffers.touched
        changed = improve(values, rule, touched.keys[: touched.used[0]], touched.records, len(cut), revisits)
        empty(touched)
        refresh(sampler.walk.slots, sampler.rows, values.changed[:changed], values.behavior, values.greedy, ratio)
        played += size
        for e in range(len(cut)):
            truncated += cut[e]
    return played, truncated, False


class SmallRounds:
    """Rounds of `size` episodes. They keep the source's rows up to date themselves."""

    def __init__(self, source: TableSource, rule: UpdateRule, size: int) -> None:
        self.source, self.rule, self.size = source, rule, size
        self.scratch, self.cells = Scratch(), Cells()
        self.reward = gains(source.outcomes.reward, rule)

    def run(self, values: ActionValues, transitions: TransitionCounter | None, stop: int, length: float) -> Counts:
        """Learn until `stop` episodes are done. `length` is their number of steps, roughly."""
        source, rule, size, scratch = self.source, self.rule, self.size, self.scratch
        best = values.best if rule.method == Q_LEARNING else None
        counts = Counts(episodes=stop - int(values.progress[DONE]))
        while values.progress[DONE] < stop:
            steps = scratch.room = max(scratch.room, int(4 * size * length) + 1024)
            block = wavefront.make_room(scratch, size, steps)
            sampler = TableArrays(source.walk(), source.rows, block, self.reward, source.outcomes.pair)
            visits = visit_buffers(scratch, "visits", steps, size, values.q.size) if source.recurs else None
            buffers = round_buffers(scratch, self.cells, values.q.size, rule, size, steps)
            table = None if transitions is None else transitions.reserve(2 * steps)
            ratio = source.outcomes.ratio(0)
            played, truncated, overflowed = _rounds(values, table, rule, sampler, stop, ratio, best, visits, buffers)
            counts.add(Counts(steps=played, truncated=truncated))
            if overflowed:
                if steps > MAX_BLOCK_STEPS:
                    raise endless(MAX_BLOCK_STEPS // size)
                scratch.room *= 4
        return counts
