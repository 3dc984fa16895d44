"""The model that counts of transitions make: each pair leads where it was seen to lead, as often."""

import functools

import numpy as np

from mcdist.core import graph
from mcdist.core.arrays import frozen
from mcdist.core.table import END, Table
from mcdist.counted.transitions import COUNT, CUT, KEY, MEAN, START, split


class CountedModel:
    """A model whose arrays are by state, by pair or by row. It has only the `pairs` that occurred, in order.

    A row is the record of a transition, and `rows` has them by [field, row]. A step that was cut shows only that its
    episode went on, so the other rows of its pair that go on stand in for it. With none, it counts as an ending.
    """

    def __init__(self, records: np.ndarray, actions: int, gamma: float, limit: int | None, states: int = 0) -> None:
        """It has at least so many `states`."""
        self.actions, self.gamma, self.limit = actions, gamma, limit
        records = records[np.argsort(records[:, KEY])]
        pair, after = split(records[:, KEY])
        self.states = max(states, int(pair.max()) // actions + 1, int(after.max()) + 1)

        is_start = after == START
        self.start_count = np.bincount(pair[is_start] // actions, records[is_start, COUNT], self.states)
        self.has_cuts = bool(records[is_start, MEAN].any())

        is_step = after >= CUT
        steps = records[is_step]
        self.pairs, place = np.unique(pair[is_step], return_inverse=True)
        self.state = self.pairs // actions
        self.count = np.bincount(place, steps[:, COUNT])
        self.reward = np.bincount(place, steps[:, COUNT] * steps[:, MEAN]) / self.count
        self.state_count = self.by_state(self.count)
        self.behavior = self.count / self.state_count[self.state]
        self._make_rows(steps, place, after[is_step])

    def _make_rows(self, steps: np.ndarray, pair: np.ndarray, after: np.ndarray) -> None:
        leads_to_known_state = self.state_count[np.maximum(after, 0)] > 0
        goes_on = (after >= 0) & leads_to_known_state
        is_cut = ~goes_on & (after != END)
        onward = np.bincount(pair, goes_on * steps[:, COUNT])
        cuts = np.bincount(pair, is_cut * steps[:, COUNT])
        self.dead_ends = cuts * (onward == 0) / self.count  # by pair: the share that ends only for lack of such rows

        is_replaced = is_cut & (onward[pair] > 0)
        self.cut_rows, self.cut_pair = steps[is_replaced].T, pair[is_replaced]
        kept = ~is_replaced
        self.rows, self.pair = steps[kept].T, pair[kept]
        self.next_state = np.where(goes_on, after, END)[kept]
        stands_for = 1 + goes_on[kept] * (cuts / np.maximum(onward, 1))[self.pair]
        self.share = stands_for / self.count[self.pair]  # of its pair, that each step of a row has
        self.probability = self.rows[COUNT] * stands_for / self.count[self.pair]

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.asarray(self.start_count / self.start_count.sum())

    @functools.cached_property
    def table(self) -> Table:
        """The model as a table, for the kernels that solve a table. Pairs that never occurred have no outcomes."""
        offsets = np.searchsorted(self.pairs[self.pair], np.arange(self.states * self.actions + 1))
        columns = offsets, self.next_state.astype(np.int32), self.probability.copy(), self.rows[MEAN].copy()
        return Table(*map(frozen, columns))

    @functools.cached_property
    def recurs(self) -> bool:
        """Whether any policy can visit a state twice."""
        from scipy.sparse import csr_array

        goes_on = self.next_state != END
        state, next_state = self.state[self.pair[goes_on]], self.next_state[goes_on]
        if (state == next_state).any():
            return True
        return graph.has_cycle(csr_array((np.ones(len(state)), (state, next_state)), (self.states, self.states)))

    def by_state(self, by_pair: np.ndarray) -> np.ndarray:
        return np.bincount(self.state, by_pair, self.states)

    def by_pair(self, by_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.pair, by_row)

    def by_state_and_action(self, by_pair: np.ndarray) -> np.ndarray:
        """The values by pair as a table, with 0 for the pairs that never occurred."""
        table = np.zeros((self.states, self.actions))
        table.flat[self.pairs] = by_pair
        return table

    def mean(self, by_row: np.ndarray) -> np.ndarray:
        """Each pair's mean of the values of its rows."""
        return self.by_pair(self.probability * by_row)

    def after(self, v: np.ndarray) -> np.ndarray:
        """By row, the value of its next state."""
        return np.append(v, 0)[self.next_state]
