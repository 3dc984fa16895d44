"""Averages with a constant step size: V += alpha (X - D V), from V = 0, in the order of episodes and then of time.

Any stretch of samples maps V to KEPT V + VALUE, so shards compose exactly. VALUE is a sum of returns times
coefficients, and MASS the sum of their sizes. That is at most 1, unless an update with alpha D above 1 has overshot.
"""

import numpy as np

from mcdist.core.episodes import counting
from mcdist.estimators.tallies import moments
from mcdist.estimators.tallies.base import Part, Tally, TermSource, renumber_cells
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.samples import MaybeArray, Terms, power
from mcdist.kernels.jit import kernel
from mcdist.store import released

VALUE, KEPT, COUNT, MASS = range(4)
WIDTH = 4


@kernel
def _update(
    records: np.ndarray,
    cell: np.ndarray,
    order: np.ndarray,
    x: np.ndarray,
    d: MaybeArray,
    exponent: MaybeArray,
    alpha: float,
    mass: MaybeArray,
) -> None:
    """`mass` is None, or that of each sample where it stands for many."""
    for i in range(len(order)):
        record = records[cell[i]]
        scale = 1.0 if exponent is None else power(exponent[order[i]])
        if record[COUNT] == 0:
            record[KEPT] = 1.0
        kept = 1 - alpha * (1.0 if d is None else d[order[i]] * scale)
        record[VALUE] = kept * record[VALUE] + alpha * x[order[i]] * scale
        record[MASS] = abs(kept) * record[MASS] + (1 - kept if mass is None else mass[order[i]])
        record[KEPT] *= kept
        record[COUNT] += 1


def _geometric_sum(ratio: np.ndarray, terms: np.ndarray) -> np.ndarray:
    return np.where(ratio == 1, terms, (1 - ratio**terms) / (1 - ratio))


class Updates(Tally):
    def __init__(self, estimator: TermSource, scope: str, visits: str, alpha: float) -> None:
        self.estimator, self.scope, self.visits, self.alpha = estimator, scope, visits, alpha
        self.records = np.zeros((1, WIDTH))

    def add(self, batch: Batch) -> None:
        block = batch.visits.counted
        if self.scope == "start" and self.visits == "first":
            terms = self.estimator.by_episode(batch)
            order = episode = counting(len(block.cut))
        else:
            terms, order = self._by_visit(batch)
            episode = block.episode[order]
        if self.scope == "start":
            cell = np.zeros_like(order)
        else:
            cell_of, cells = batch.block.outcomes.cells(self.scope)
            self.records = moments.grown(self.records, cells)
            cell = cell_of[block.outcome[order]]
        mass = None
        if block.count is not None:
            cell, terms, mass = self._repeated(episode, cell, order, terms, block.count)
            order = counting(len(cell))
        _update(self.records, cell, order, terms.x, terms.d, terms.exponent, self.alpha, mass)

    def _by_visit(self, batch: Batch) -> tuple[Terms, np.ndarray]:
        """The terms by step, and in order the steps that make an update."""
        is_start = self.scope == "start"
        terms = batch.visits.counted_terms(self.estimator.by_visit(batch, "states" if is_start else self.scope))
        order = batch.visits.counted.by_episode()
        if is_start or self.visits == "first":
            updating = batch.visits.steps_at_start() if is_start else batch.visits.first_steps(self.scope)
            order = order[np.isin(order, updating, kind="table")]
        return terms, order

    @np.errstate(all="ignore")
    def _repeated(
        self, episode: np.ndarray, cell: np.ndarray, order: np.ndarray, terms: Terms, count: np.ndarray
    ) -> tuple[np.ndarray, Terms, np.ndarray]:
        """For each episode and cell, one sample that does what all the episode's copies would, one after another."""
        visits, visit = np.unique(episode.astype(np.int64) << 32 | cell, return_inverse=True)
        once = np.zeros((len(visits), WIDTH))
        _update(once, visit.astype(np.uint32), order, terms.x, terms.d, terms.exponent, self.alpha, None)
        copies = count[visits >> 32]
        kept = once[:, KEPT] ** copies
        mass = once[:, MASS] * _geometric_sum(np.abs(once[:, KEPT]), copies)
        occurred = np.flatnonzero(copies).astype(np.uint32)
        whole = Terms(once[:, VALUE] * _geometric_sum(once[:, KEPT], copies) / self.alpha, (1 - kept) / self.alpha)
        return visits.astype(np.uint32)[occurred], whole.take(occurred), mass[occurred]

    def drain(self) -> Part:
        keys = np.flatnonzero(self.records[:, COUNT])
        return Part(keys, self.records[keys])

    def merge(self, part: Part) -> None:
        """The learner starts from V = 0, so it needs no KEPT of its own."""
        keys, later = part
        self.records = moments.grown(self.records, int(keys.max(initial=0)) + 1)
        with np.errstate(all="ignore"):
            self.records[keys, VALUE] = later[:, KEPT] * self.records[keys, VALUE] + later[:, VALUE]
            self.records[keys, MASS] = np.abs(later[:, KEPT]) * self.records[keys, MASS] + later[:, MASS]
        self.records[keys, COUNT] += later[:, COUNT]

    def restore(self, records: np.ndarray) -> None:
        self.records = released.running_average_as_now(records, WIDTH)

    def renumber(self, part: Part, numbers: np.ndarray, actions: int) -> None:
        if self.scope != "start":
            renumber_cells(part, numbers, actions if self.scope == "actions" else 1)
