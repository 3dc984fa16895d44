"""The tallies of an estimate ΣX / ΣD: of the start value, and of a table of values."""

import numpy as np

from mcdist.core.episodes import counting
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.base import Part, Tally, TermSource, renumber_cells
from mcdist.estimators.tallies.cells import Cells, Touched, add_cells, add_counted_cells, add_runs, count_cuts
from mcdist.estimators.tallies.moments import NARROW, WIDTH, grown, new_records, widened
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.samples import Terms
from mcdist.store import released


class StartMoments(Tally):
    """A worker keeps a record for each stretch of its shard, and the learner one for all."""

    def __init__(self, estimator: TermSource, visits: str) -> None:
        self.estimator, self.visits = estimator, visits
        self.records = new_records(1)

    def begin(self, ends: np.ndarray) -> None:
        self.ends = ends
        self.records = new_records(len(ends))

    def add(self, batch: Batch) -> None:
        block = batch.block
        if self.visits == "first":
            terms = self.estimator.by_episode(batch)
        else:
            by_step = batch.visits.counted_terms(self.estimator.by_visit(batch, "states"))
            terms = batch.visits.sums_at_start(by_step)
        if block.count is None:
            moments.add_by_stretch(self.records, self.ends, block.first, *terms)
        else:
            keys = np.searchsorted(self.ends, block.first + np.arange(len(terms.x)), "right")
            moments.add_counted(self.records, keys, block.count, *terms)

    def drain(self) -> Part:
        return Part(self.ends, self.records)

    def merge(self, part: Part) -> None:
        self.merge_runs(part, np.zeros(len(part.keys), bool))

    def merge_runs(self, part: Part, restarts: np.ndarray) -> None:
        """Merge, and leave in each of the part's records the total since the last restart."""
        moments.accumulate(self.records[0], part.records, restarts)

    def restore(self, records: np.ndarray) -> None:
        self.records = released.start_moments_as_now(records)


class KeyedMoments(Tally):
    """A record for each key that has a sample. They are narrow for as long as they can be."""

    def __init__(self) -> None:
        self.cells = Cells()  # a worker's
        self.records = new_records(0, NARROW)  # the learner's

    def begin(self, ends: np.ndarray) -> None:
        self.cells.drain()  # an interrupted shard may have left some

    def room(self, size: int, terms: Terms) -> Touched:
        """For keys below `size`."""
        return self.cells.reserve(size, NARROW if terms.d is None and terms.exponent is None else WIDTH)

    def add_by_key(self, size: int, keys: np.ndarray, count: np.ndarray | None, terms: Terms) -> None:
        """Each sample has its key, below `size`, and perhaps its count."""
        if count is None:
            add_cells(self.room(size, terms), keys, counting(len(keys)), *terms)
        else:
            add_counted_cells(self.room(size, terms), keys, count, *terms)

    def drain(self) -> Part:
        return Part(*self.cells.drain())

    def merge(self, part: Part) -> None:
        self.records = grown(widened(self.records, part.records.shape[1]), int(part.keys.max(initial=0)) + 1)
        moments.merge_rows(self.records, *part)

    def summary(self) -> np.ndarray:
        return widened(self.records)


class CellMoments(KeyedMoments):
    """A record for each state, or each state and action. With `counts_cuts`, it also counts their cut episodes."""

    def __init__(self, estimator: TermSource, scope: str, visits: str, counts_cuts: bool) -> None:
        super().__init__()
        self.estimator, self.scope, self.visits, self.counts_cuts = estimator, scope, visits, counts_cuts

    def add(self, batch: Batch) -> None:
        scope, visits = self.scope, batch.visits
        block = visits.counted
        cell_of, size = block.outcomes.cells(scope)
        terms = visits.counted_terms(self.estimator.by_visit(batch, scope))
        if batch.work.facts.recurs:
            of_visits = visits.firsts if self.visits == "first" else visits.sums
            terms = of_visits(terms, scope)

        if block.count is not None:
            steps = visits.first_steps(scope)
            self.add_by_key(size, cell_of[block.outcome[steps]], block.count[block.episode[steps]], terms)
        elif batch.work.facts.recurs:
            runs = visits.by_cell(scope)
            add_runs(self.room(size, terms), runs.cells, runs.ends, *terms)
        else:
            add_cells(self.room(size, terms), cell_of, block.outcome, *terms)

        if self.counts_cuts and block.cut.any():
            cuts = block.cut if block.count is None else block.cut * block.count
            count_cuts(self.cells.touched, cell_of, block.outcome, block.episode, cuts, visits.first_steps(scope))

    def renumber(self, part: Part, numbers: np.ndarray, actions: int) -> None:
        renumber_cells(part, numbers, actions if self.scope == "actions" else 1)
