"""Counts of transitions, and the model that they make.

A record is for one state, action and what came after. It has the moments of the reward about its mean, and sums of
the episode's past: the total of (ratio - 1) over its earlier steps. Nothing is held for a pair that never occurred.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.model import Model
from mcdist.core.table import END
from mcdist.exact.linear import series
from mcdist.exact.values import cut_chance, policy_values, sweeps
from mcdist.kernels.jit import inline, kernel

KEY, COUNT, MEAN, M2, M3, M4, PAST, PAST_SQUARE, PAST_REWARD = range(9)
WIDTH = 9
# In place of a next state, beside END:
CUT = -2  # the episode was cut, and nothing says where it went
START = -3  # episodes began so, and MEAN is the share of them that were cut
CHANCE = -4  # MEAN is the target's probability of the action
SPAN = 1 << 27  # a key is below 2^53, so a float holds it
EXTRA_VISITS = 0.3
SLICE = 1 << 19  # probabilities of a policy that are held at a time


def keys_of(pair: np.ndarray, after: np.ndarray | int) -> np.ndarray:
    return pair.astype(np.int64) * SPAN + (after - CHANCE)


def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pair, after = np.divmod(keys.astype(np.int64), SPAN)
    return pair, after + CHANCE


def moments_about(columns: np.ndarray, gap: Any) -> tuple[Any, Any, Any]:
    """M2, M3 and M4 about a centre that is `gap` below the mean."""
    n, m2, m3, m4 = columns[COUNT], columns[M2], columns[M3], columns[M4]
    square = n * gap * gap
    return m2 + square, m3 + gap * (3 * m2 + square), m4 + gap * (4 * m3 + gap * (6 * m2 + square))


_record_about = inline(moments_about)


def pooled(columns: np.ndarray) -> np.ndarray:
    """One record for each key, in the order of their first coming, which does not depend on how states are numbered."""
    coded = pa.array(columns[KEY].astype(np.int64)).dictionary_encode()
    pools = np.zeros((len(coded.dictionary), WIDTH))
    pools[:, KEY] = coded.dictionary
    _pool(columns.T, np.asarray(coded.indices), pools)
    return pools


@kernel
def _pool(records: np.ndarray, group: np.ndarray, pools: np.ndarray) -> None:
    for i in range(len(records)):
        pools[group[i], COUNT] += records[i, COUNT]
        pools[group[i], MEAN] += records[i, COUNT] * records[i, MEAN]
    for pool in pools:
        pool[MEAN] /= pool[COUNT]
    for i in range(len(records)):
        record, pool = records[i], pools[group[i]]
        m2, m3, m4 = _record_about(record, record[MEAN] - pool[MEAN])
        pool[M2], pool[M3], pool[M4] = pool[M2] + m2, pool[M3] + m3, pool[M4] + m4
        for field in range(PAST, WIDTH):
            pool[field] += record[field]


def in_slices(states: np.ndarray, actions: int) -> list[np.ndarray]:
    return np.array_split(states, min(len(states) * actions // SLICE + 1, len(states)))


class CountedModel:
    """`pairs` lists those that occurred, in order. Arrays are by state, by those pairs, or by row: one record."""

    def __init__(self, records: np.ndarray, actions: int, gamma: float, limit: int | None) -> None:
        self.actions, self.gamma, self.limit = actions, gamma, limit
        records = records[np.argsort(records[:, KEY])]
        pair, after = split(records[:, KEY])
        self.states = int(max(pair.max() // actions, after.max())) + 1
        is_start, is_step = after == START, after >= CUT
        self.openings = np.bincount(pair[is_start] // actions, records[is_start, COUNT], self.states)
        self.starts, self.has_cuts = self.openings / self.openings.sum(), records[is_start, MEAN].any()

        records, after = records[is_step], after[is_step]
        self.pairs, pair = np.unique(pair[is_step], return_inverse=True)
        self.state, self.count = self.pairs // actions, np.bincount(pair, records[:, COUNT])
        self.state_count = self.by_state(self.count)
        self.behavior = self.count / self.state_count[self.state]

        # A cut row shows only that the episode went on, so the pair's other rows that go on stand in for it.
        goes_on = (after >= 0) & (self.state_count[np.maximum(after, 0)] > 0)
        is_cut = ~goes_on & (after != END)
        known, unknown = (np.bincount(pair, chosen * records[:, COUNT]) for chosen in (goes_on, is_cut))
        self.dead_ends = unknown * (known == 0) / self.count  # with no such rows, it ends there
        kept = ~is_cut | (known[pair] == 0)
        stands_for = 1 + goes_on * (unknown / np.maximum(known, 1))[pair]
        self.rows, self.pair, self.next_state = records[kept].T, pair[kept], np.where(goes_on, after, END)[kept]
        self.cut_rows, self.cut_pair = records[~kept].T, pair[~kept]
        self.share = stands_for[kept] / self.count[self.pair]  # of its pair, that each step of a row has

    def by_state(self, by_pair: np.ndarray) -> np.ndarray:
        return np.bincount(self.state, by_pair, self.states)

    def by_pair(self, by_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.pair, by_row)

    def mean(self, by_row: np.ndarray) -> np.ndarray:
        """By pair."""
        return self.by_pair(self.share * self.rows[COUNT] * by_row)

    def after(self, v: np.ndarray) -> np.ndarray:
        """By row, the value of its next state."""
        return np.append(v, 0)[self.next_state]

    def slices(self, table: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """A policy, by a few states at a time: those, its chances of their pairs, and its rows with 0 for those."""
        for states in in_slices(np.arange(self.states), self.actions):
            first, stop = np.searchsorted(self.state, [states[0], states[-1] + 1])
            rows, places = table[states], self.pairs[first:stop] - states[0] * self.actions
            chances, rows.flat[places] = rows.flat[places], 0
            yield states, chances, rows


class Chain:
    """A policy in a counted model. Each pair has EXTRA_VISITS more, spread like all its state's rows.

    So untried actions act like the behavior, as does whatever a state's `chances`, by pair, lack of 1.
    """

    def __init__(self, counted: CountedModel, chances: np.ndarray) -> None:
        self.counted, self.gamma, self.limit = counted, counted.gamma, counted.limit
        self.guessed = chances * EXTRA_VISITS / (counted.count + EXTRA_VISITS)
        self.chosen = chances * counted.count / (counted.count + EXTRA_VISITS)
        self.left = np.maximum(1 - counted.by_state(self.chosen), 0)[counted.state] * counted.behavior
        self.acting = self.chosen + self.left
        self.model = Model.build(
            name="The counted model",
            states=counted.states,
            actions=1,
            state=counted.state[counted.pair],
            action=np.zeros(len(counted.pair), int),
            next_state=counted.next_state,
            probability=self.acting[counted.pair] * counted.share * counted.rows[COUNT],
            reward=counted.rows[MEAN],
            terminated=counted.next_state == END,
        )
        self.goes = 1.0 * self.model.space.available  # the policy of that model's one action
        self.v = self._values(self.limit)

    def _values(self, steps: int | None) -> np.ndarray:
        return policy_values(self.model, self.goes, self.gamma, steps).v if steps != 0 else 0 * self.v

    @functools.cached_property
    def _own_q(self) -> np.ndarray:
        """Of each pair's own rows."""
        later = self.v if self.limit is None else self._values(self.limit - 1)
        return self.counted.mean(self.counted.rows[MEAN] + self.gamma * self.counted.after(later))

    def usual(self) -> np.ndarray:
        """By state, the value of an action that the behavior draws, and so of an untried one."""
        return self.counted.by_state(self.counted.behavior * self._own_q)

    def q(self) -> np.ndarray:
        count, usual = self.counted.count, self.usual()[self.counted.state]
        return np.asarray((count * self._own_q + EXTRA_VISITS * usual) / (count + EXTRA_VISITS))

    def moves(self) -> Any:
        """The discounted chances, by [state, next state]."""
        return self.model.matrix(self.gamma * self.goes)

    def limit_matters(self, starts: np.ndarray) -> bool:
        return self.limit is not None and cut_chance(self.model, self.gamma * self.goes, starts, self.limit) > 1e-9

    def visits(self) -> tuple[np.ndarray, np.ndarray]:
        """The discounted visits to each state, and by row the value of its next state, averaged over those visits."""
        counted, arrivals = self.counted, self.moves().T.tocsr()
        if self.limit is None or not self.limit_matters(counted.starts):
            return series(arrivals, counted.starts), counted.after(np.nan_to_num(self.v))
        state = counted.state[counted.pair]
        alive, visits, later = counted.starts, np.zeros(counted.states), np.zeros(len(state))
        for _, with_steps_left in reversed(list(sweeps(self.model, self.goes, self.gamma, self.limit))):
            visits += alive
            later += alive[state] * with_steps_left[counted.next_state]
            alive = arrivals @ alive
        return visits, later / np.where(visits > 0, visits, 1)[state]
