"""Counts of transitions, and the model that they make.

A record is for one state, action and what came after. It has the moments of the reward about its mean, and sums of
the episode's past: the total of (ratio - 1) over its earlier steps.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mcdist.core.model import Model
from mcdist.core.table import END
from mcdist.exact.linear import series
from mcdist.exact.values import Values, cut_chance, policy_values, sweeps

KEY, COUNT, MEAN, M2, M3, M4, PAST, PAST_SQUARE, PAST_REWARD = range(9)
WIDTH = 9
# In place of a next state, beside END:
CUT = -2  # the episode was cut, and nothing says where it went
START = -3  # episodes began so, and MEAN is the share of them that were cut
CHANCE = -4  # MEAN is the target's probability of the action
SPAN = 1 << 27  # a key is below 2^53, so a float holds it
EXTRA_VISITS = 0.3


def keys_of(pair: np.ndarray, after: np.ndarray | int) -> np.ndarray:
    return pair.astype(np.int64) * SPAN + (after - CHANCE)


def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pair, after = np.divmod(keys.astype(np.int64), SPAN)
    return pair, after + CHANCE


def moments_about(columns: Sequence[np.ndarray] | np.ndarray, gap: np.ndarray) -> list[np.ndarray]:
    """M2, M3 and M4 about a centre that is `gap` below the mean."""
    n, m2, m3, m4 = columns[COUNT], columns[M2], columns[M3], columns[M4]
    square = n * gap * gap
    return [m2 + square, m3 + gap * (3 * m2 + square), m4 + gap * (4 * m3 + gap * (6 * m2 + square))]


def pooled(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """One record for each key, in the order of their first coming, which does not depend on how states are numbered."""
    coded = pa.array(columns[KEY].astype(np.int64)).dictionary_encode()
    group = np.asarray(coded.indices).astype(np.intp)
    count = np.bincount(group, columns[COUNT])
    mean = np.bincount(group, columns[COUNT] * columns[MEAN]) / count
    summed = [*moments_about(columns, columns[MEAN] - mean[group]), *columns[PAST:]]
    return np.column_stack([coded.dictionary, count, mean, *(np.bincount(group, column) for column in summed)])


class CountedModel:
    """Each pair has EXTRA_VISITS more, spread like all its state's rows. So untried actions act like the behavior.

    A policy's rows may sum to less than 1, and then it leaves the rest to the behavior.
    """

    def __init__(self, records: np.ndarray, actions: int, gamma: float, limit: int | None, states: int = 0) -> None:
        self.gamma, self.limit = gamma, limit
        records = records[np.argsort(records[:, KEY])]
        pair, after = split(records[:, KEY])
        self.shape = max(pair.max() // actions + 1, after.max() + 1, states), actions

        def table(chosen: np.ndarray, column: int) -> np.ndarray:
            return np.bincount(pair, chosen * records[:, column], np.prod(self.shape)).reshape(self.shape)

        self.target = table(after == CHANCE, MEAN)
        self.openings, self.count = table(after == START, COUNT).sum(axis=1), table(after >= CUT, COUNT)
        self.has_cuts = bool(table(after == START, MEAN).any())
        self.starts = self.openings / self.openings.sum()
        self.behavior = self.count / np.maximum(self.count.sum(axis=1, keepdims=True), 1)

        # A cut row shows only that the episode went on, so the pair's other rows that go on stand in for it.
        goes_on = (after >= 0) & (self.count.sum(axis=1)[np.maximum(after, 0)] > 0)
        is_cut = ~goes_on & (after >= CUT) & (after != END)
        known, unknown = table(goes_on, COUNT), table(is_cut, COUNT)
        self.dead_ends = unknown * (known == 0) / np.maximum(self.count, 1)  # with no such rows, it ends there
        kept = goes_on | (after == END) | (is_cut & (known.flat[pair] == 0))
        stands_for = 1 + goes_on * (unknown / np.maximum(known, 1)).flat[pair]
        self.rows, self.pair, self.next_state = records[kept].T, pair[kept], np.where(goes_on, after, END)[kept]
        self.cut_rows, self.cut_pair = records[is_cut & ~kept].T, pair[is_cut & ~kept]
        self.state, self.share = self.pair // actions, stands_for[kept] / self.count.flat[self.pair]  # of one row
        self.model = Model.build(
            name="The counted model",
            states=int(self.shape[0]),
            actions=actions,
            state=self.state,
            action=self.pair % actions,
            next_state=self.next_state,
            probability=self.share * self.rows[COUNT],
            reward=self.rows[MEAN],
            terminated=self.next_state == END,
        )

    def by_pair(self, by_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.pair, by_row, self.count.size).reshape(self.shape)

    def guessed(self, policy: np.ndarray) -> np.ndarray:
        """By pair, the policy's probability that falls on the extra visits."""
        return policy * EXTRA_VISITS / (self.count + EXTRA_VISITS)

    def chosen(self, policy: np.ndarray) -> np.ndarray:
        """The probability that falls on the pair's own rows. With the rest, the policy acts as the behavior did."""
        return policy * self.count / (self.count + EXTRA_VISITS)

    def acting(self, policy: np.ndarray) -> np.ndarray:
        chosen = self.chosen(policy)
        return chosen + np.maximum(1 - chosen.sum(axis=1, keepdims=True), 0) * self.behavior

    def values(self, policy: np.ndarray) -> Values:
        v, q = policy_values(self.model, self.acting(policy), self.gamma, self.limit)
        q = np.where(self.count > 0, q, 0)
        usual = (self.behavior * q).sum(axis=1, keepdims=True)
        return Values(v, (self.count * q + EXTRA_VISITS * usual) / (self.count + EXTRA_VISITS))

    def limit_matters(self, policy: np.ndarray, starts: np.ndarray) -> bool:
        if self.limit is None:
            return False
        return cut_chance(self.model, self.gamma * self.acting(policy), starts, self.limit) > 1e-9

    def after(self, v: np.ndarray) -> np.ndarray:
        """By row, the value of its next state."""
        return np.append(np.nan_to_num(v), 0)[self.next_state]

    def visits(self, policy: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The discounted visits to each state, and by row the value of its next state, averaged over those visits."""
        acting = self.acting(policy)
        arrivals = self.model.matrix(self.gamma * acting).T.tocsr()
        if self.limit is None or not self.limit_matters(policy, self.starts):
            return series(arrivals, self.starts), self.after(v)
        alive, visits, later = self.starts, np.zeros(len(v)), np.zeros(len(self.pair))
        for _, with_steps_left in reversed(list(sweeps(self.model, acting, self.gamma, self.limit))):
            visits += alive
            later += alive[self.state] * with_steps_left[self.next_state]
            alive = arrivals @ alive
        return visits, later / np.where(visits > 0, visits, 1)[self.state]
