"""A model's outcomes as kernels take them, and the sums over them."""

from typing import NamedTuple

import numpy as np

from mcdist.kernels.jit import kernel

END = -1  # the next state of an episode's last step


class Table(NamedTuple):
    """A model, as kernels take it. Values by state have a last entry for END."""

    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray


@kernel
def fold(
    table: Table, weight: np.ndarray, place: np.ndarray, data: np.ndarray, columns: np.ndarray, rows: np.ndarray
) -> None:
    """`place` remembers where each column last stood, so that outcomes with one next state share an entry."""
    (offsets, next_state, probability, _), used, actions = table, 0, weight.shape[1]
    for state in range(len(weight)):
        for action in range(actions):
            pair = state * actions + action
            for o in range(offsets[pair], offsets[pair + 1] if weight[state, action] != 0 else 0):
                after = next_state[o]
                if after != END:
                    if place[after] < rows[state]:
                        place[after], columns[used], data[used] = used, after, 0.0
                        used += 1
                    data[place[after]] += weight[state, action] * probability[o]
        rows[state + 1] = used


@kernel
def expect(table: Table, reward_share: float, later: np.ndarray, out: np.ndarray) -> None:
    for pair in range(len(out)):
        mean = 0.0
        for o in range(table.offsets[pair], table.offsets[pair + 1]):
            mean += table.probability[o] * (reward_share * table.reward[o] + later[table.next_state[o]])
        out[pair] = mean
