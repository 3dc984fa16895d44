"""A model's outcomes as kernels take them, and the sums over them."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import prefetch

END = -1  # the next state of an episode's last step
AHEAD = 32  # outcomes


class Table(NamedTuple):
    """A model, as kernels take it. Values by state have a last entry for END."""

    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray


@inline
def outcomes_of(table: Table, pair: int) -> range:
    """Unsigned, so that indexing by them needs no test for a negative number."""
    return range(uint64(table.offsets[pair]), uint64(table.offsets[pair + 1]))


@inline
def coming_state(table: Table, outcome: int) -> int:
    """The next state of an outcome a little further on, to prefetch by where a table by state outgrows the cache."""
    return signed(table.next_state[min(uint64(outcome) + uint64(AHEAD), uint64(len(table.next_state) - 1))])


@kernel
def fold(
    table: Table, weight: np.ndarray, place: np.ndarray, data: np.ndarray, columns: np.ndarray, rows: np.ndarray
) -> None:
    """Fill in the compressed rows of Σ weight[s, a] P(s' | s, a), without the endings.

    `place` remembers where each column last stood, so that outcomes with one next state share an entry.
    """
    used, actions = 0, weight.shape[1]
    for state in range(len(weight)):
        for action in range(actions):
            if weight[state, action] == 0:
                continue
            for outcome in outcomes_of(table, state * actions + action):
                prefetch(place, coming_state(table, outcome))
                if table.next_state[outcome] == END:
                    continue
                after = uint64(table.next_state[outcome])
                chance = weight[state, action] * table.probability[outcome]
                if place[after] >= rows[state]:
                    data[uint64(place[after])] += chance
                else:
                    place[after], columns[uint64(used)], data[uint64(used)] = used, after, chance
                    used += 1
        rows[state + 1] = used


@kernel
def expect(table: Table, reward_share: float, later: np.ndarray, out: np.ndarray) -> None:
    """By pair, the mean of reward_share times the reward, plus `later` of the next state."""
    for pair in range(len(out)):
        mean = 0.0
        for outcome in outcomes_of(table, pair):
            prefetch(later, coming_state(table, outcome))
            worth = reward_share * table.reward[outcome] + later[table.next_state[outcome]]
            mean += table.probability[outcome] * worth
        out[pair] = mean
