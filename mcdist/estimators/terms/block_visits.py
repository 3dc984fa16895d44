"""The visits that a block's episodes pay to cells, which are states or pairs as the scope says."""

import functools
from dataclasses import replace

import numpy as np

from mcdist.core.episodes import Episodes, counting, look_up, step_numbers
from mcdist.estimators.terms.samples import Samples, Terms, samples
from mcdist.estimators.terms.visits import (
    SortedVisits,
    add_samples,
    find_steps,
    find_visits,
    take_samples,
    visit_buffers,
)
from mcdist.estimators.terms.workspace import Workspace


class BlockVisits:
    """All targets share it. The steps that it lists or takes terms of are those of the block `counted`."""

    def __init__(self, block: Episodes, work: Workspace) -> None:
        self._block = block
        self._facts, self._scratch = work.facts, work.scratch
        self._sorted: dict[str, SortedVisits] = {}
        self._in_buffers: tuple[Terms, str] | None = None  # the latest arguments of `firsts`

    @functools.cached_property
    def _counted_steps(self) -> np.ndarray | None:
        """The places in the block of the steps that count as visits, unless all do."""
        block, most = self._block, self._facts.counted_steps
        if most is None or block.longest <= most:
            return None
        order = block.by_episode()
        return np.sort(order[step_numbers(block.episode[order]) < most])

    @functools.cached_property
    def counted(self) -> Episodes:
        """The block, with only the steps that count as visits, and only the cuts that spoil their returns."""
        block, steps = self._block, self._counted_steps
        if steps is None:
            return block
        return replace(block, episode=block.episode[steps], outcome=block.outcome[steps], cut=np.zeros_like(block.cut))

    def counted_terms(self, terms: Terms) -> Terms:
        """Of terms for all of the block's steps, those of the steps that count."""
        return terms if self._counted_steps is None else terms.take(self._counted_steps)

    def by_cell(self, scope: str) -> SortedVisits:
        if scope not in self._sorted:
            block = self.counted
            cell_of, cells = block.outcomes.cells(scope)
            room = visit_buffers(self._scratch, scope, len(block.episode), len(block.cut), cells)
            runs, found = find_visits(block.episode, block.outcome, cell_of, room)
            self._sorted[scope] = room._replace(
                first_step=room.first_step[:found],
                repeat_step=room.repeat_step[: len(block.episode) - found],
                cells=room.cells[:runs],
                ends=room.ends[:runs],
            )
        return self._sorted[scope]

    def first_steps(self, scope: str) -> np.ndarray:
        """The steps that are their episode's first in a cell, in no order."""
        return self.by_cell(scope).first_step if self._facts.recurs else counting(len(self.counted.episode))

    def steps_at_start(self) -> np.ndarray:
        """The steps that are taken in the start state."""
        block, start = self.counted, self._facts.start_state
        assert start is not None
        steps = self._scratch("at start", len(block.outcome), np.uint32)
        found = find_steps(block.outcome, block.outcomes.state.astype(np.uint32, copy=False), start, steps)
        return steps[:found]

    def firsts(self, terms: Terms, scope: str) -> Terms:
        """Of terms by step, those of each visit's first step, in the order of `by_cell`."""
        steps = self.by_cell(scope).first_step
        out = samples(self._scratch, "visit", len(steps))
        take_samples(steps, terms.x, terms.d, terms.exponent, out)
        self._in_buffers = terms, scope
        d = None if terms.d is None else out.d
        exponent = None if terms.exponent is None else out.exponent
        return Terms(out.x, d, exponent, terms.shared)

    def sums(self, terms: Terms, scope: str) -> Terms:
        """Of terms by step, the sums over each visit. They start from `firsts`, and overwrite those."""
        if self._in_buffers is None or self._in_buffers[0] is not terms or self._in_buffers[1] != scope:
            self.firsts(terms, scope)
        self._in_buffers = None
        visits = self.by_cell(scope)
        out = samples(self._scratch, "visit", len(visits.first_step))
        if terms.d is None:
            out.d[:] = 1.0
        if terms.exponent is not None:  # a sum of 0 has no scale
            out.exponent[(out.x if terms.d is None else out.d) == 0] = 0
        return _added(terms, visits.repeat_step, visits.repeat_visit, out)

    def sums_at_start(self, terms: Terms) -> Terms:
        """Of terms by step, each episode's sum over its steps in the start state."""
        steps = self.steps_at_start()
        out = samples(self._scratch, "at start", len(self._block.cut))
        for buffer in out:
            buffer[:] = 0
        return _added(terms, steps, look_up(self.counted.episode, steps), out)


def _added(terms: Terms, steps: np.ndarray, numbers: np.ndarray, out: Samples) -> Terms:
    add_samples(steps, numbers, terms.x, terms.d, terms.exponent, out)
    return Terms(out.x, out.d, None if terms.exponent is None else out.exponent, terms.shared)
