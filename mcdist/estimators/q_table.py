"""Action values as a table, for doubly robust.

It is cross-fitted: even episodes or clusters use the odd ones' table, and the reverse.
"""

import numpy as np

from mcdist.core.arrays import dense_rows
from mcdist.core.columns import LogRows
from mcdist.core.distinct import distinct_integers
from mcdist.estimators.base import Estimator, Fitting, Slot
from mcdist.estimators.importance import Weighted
from mcdist.estimators.intervals.figures import figures
from mcdist.estimators.tallies.averages import KeyedMoments
from mcdist.estimators.tallies.base import Part, Tally, renumber_cells
from mcdist.estimators.tallies.moments import resized
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.policies.crossfit import units

FIT_EPISODES = 100_000  # the table is fitted on at most this many, the first of the run


class QTable:
    """Action values by [parity that they serve, cell]. `pairs` has each cell's, and NaN is a value without weight.

    Such a pair gets its state's mean, as does one that has no cell. A state without any gets the overall mean.
    """

    def __init__(self, q: np.ndarray, pairs: np.ndarray, actions: int) -> None:
        self.actions = actions
        self.state, self.action = np.divmod(pairs, actions)
        known = ~np.isnan(q)
        states = self.state[-1] + 2  # the last stands for all later ones
        sums = np.array([np.bincount(self.state, fold, states) for fold in np.nan_to_num(q)])
        counts = np.array([np.bincount(self.state, fold, states) for fold in known])
        overall = sums.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        self.usual = np.where(counts > 0, sums / np.maximum(counts, 1), overall)
        self.excess = np.nan_to_num(q - self.usual[:, self.state])
        self.by_cell = np.hstack([np.where(known, q, self.usual[:, self.state]), overall])

    @classmethod
    def known(cls, q: np.ndarray) -> "QTable":
        """From values by [state, action] that were not fitted, and so serve both parities."""
        by_pair = np.nan_to_num(q).ravel()
        return cls(np.stack([by_pair, by_pair]), np.arange(q.size), q.shape[1])

    def rows(self, parity: int, states: np.ndarray) -> np.ndarray:
        excess = dense_rows(self.state, self.action, self.excess[parity], states, self.actions)
        return np.asarray(excess + self.usual[parity].take(states, mode="clip")[:, None])

    def at(self, rows: LogRows, wanted: np.ndarray) -> np.ndarray:
        """The action values by [row, action], or 0 where they are not `wanted`."""
        states, place = distinct_integers(rows.state)
        by_parity = np.concatenate([self.rows(0, states), self.rows(1, states)])
        return wanted * by_parity.take((units(rows) & 1) * len(states) + place, axis=0)


def fit_tables(fitting: Fitting) -> list[QTable]:
    """One for each target, of the weighted first-visit returns."""
    slots = [Slot(target, "actions", _ByParity()) for target in range(fitting.targets)]
    return [_table(records, fitting.facts) for records in fitting.first_pass(slots, FIT_EPISODES)]


class _ByParity(Weighted):
    name = "weighted, by parity"
    folds = 2

    def tally(self, slot: Slot, facts: EpisodeFacts) -> Tally:
        return _ParityMoments(self)


class _ParityMoments(KeyedMoments):
    """A key is 2 * the pair's cell + the parity of the episode, or of its cluster."""

    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        self.estimator = estimator

    def add(self, batch: Batch) -> None:
        pair_of, pairs = batch.block.outcomes.cells("actions")
        steps = batch.visits.first_steps("actions")
        block = batch.visits.counted
        terms = batch.visits.counted_terms(self.estimator.by_visit(batch, "actions")).take(steps)
        episode = block.episode[steps]
        unit = episode + np.uint32(batch.first_index & 1) if block.cluster is None else block.cluster[episode]
        keys = 2 * pair_of.take(block.outcome[steps]) + (unit.astype(np.uint32) & np.uint32(1))
        self.add_by_key(2 * pairs, keys, None if block.count is None else block.count[episode], terms)

    def renumber(self, part: Part, numbers: np.ndarray, actions: int) -> None:
        renumber_cells(part, numbers, 2 * actions)


def _table(records: np.ndarray, facts: EpisodeFacts) -> QTable:
    pairs = facts.cell_pairs
    if pairs is None:
        states = len(records) // (2 * facts.actions) + 1
        pairs = np.arange(states * facts.actions)
    by_parity = figures(resized(records, 2 * len(pairs))).value.reshape(-1, 2).T
    return QTable(by_parity[::-1], pairs, facts.actions)
