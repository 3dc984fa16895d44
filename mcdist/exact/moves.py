"""A table's outcomes, merged by state and next state. Sweeps are quicker so, where many actions lead to few states."""

from typing import NamedTuple

import numpy as np

from mcdist.core.arrays import frozen
from mcdist.core.model import Model
from mcdist.core.table import Table, outcomes_of
from mcdist.kernels.jit import kernel

FEWER = 4  # merging pays for its memory if it leaves so many times fewer outcomes


class Moves(NamedTuple):
    """A table with weights by state and action, in which an outcome's reward is the mean of several."""

    table: Table
    weight: np.ndarray
    variance: np.ndarray  # by outcome, of the rewards that it stands for
    lowest: np.ndarray
    highest: np.ndarray


@kernel
def _merge(table: Table, weight: np.ndarray, place: np.ndarray, moves: Moves) -> None:
    """`place` remembers where each next state last stood."""
    offsets, next_state, total, mean = moves.table
    variance, lowest, highest = moves.variance, moves.lowest, moves.highest
    used, actions = 0, weight.shape[1]
    for state in range(len(weight)):
        for action in range(actions):
            if not weight[state, action] > 0:
                continue
            for o in outcomes_of(table, state * actions + action):
                after, reward = table.next_state[o], table.reward[o]
                if place[after] < offsets[state]:
                    place[after], next_state[used] = used, after
                    mean[used] = lowest[used] = highest[used] = reward
                    used += 1
                i = place[after]
                chance = weight[state, action] * table.probability[o]
                lowest[i], highest[i] = min(lowest[i], reward), max(highest[i], reward)
                if lowest[i] < highest[i] and chance > 0:  # so that equal rewards keep their bits
                    old, new = total[i] / (total[i] + chance), chance / (total[i] + chance)
                    variance[i] = old * (variance[i] + new * (reward - mean[i]) ** 2)
                    mean[i] = old * mean[i] + new * reward
                total[i] += chance
        offsets[state + 1] = used


def unmerged(model: Model, weight: np.ndarray) -> Moves:
    return Moves(model.table, weight, np.zeros(len(model.reward)), model.reward, model.reward)


def merged(model: Model, weight: np.ndarray) -> Moves:
    """The outcomes of the pairs that have weight, as those of one action. Where few would merge, the model's own."""
    states = len(weight)
    taken = np.diff(model.offsets) @ (weight.ravel() > 0)  # outcomes
    size = model.matrix(weight > 0).nnz + states
    if FEWER * size > taken:
        return unmerged(model, weight)
    table = Table(np.zeros(states + 1, np.int64), np.zeros(size, np.int32), np.zeros(size), np.zeros(size))
    moves = Moves(table, np.ones((states, 1)), *np.zeros((3, size)))
    _merge(model.table, weight, np.full(states + 1, -1), moves)
    for array in (*table, moves.lowest, moves.highest):
        frozen(array)  # like a model's, or kernels would be compiled twice
    return moves
