"""Records of transitions. Each is for one pair of a state and an action, and one thing that came after it.

A record has its key, its count and the mean reward. For errors it also has the reward's moments about that mean, and
sums of the episode's past: the total of (ratio - 1) over its earlier steps. Nothing is held for what never occurred.
"""

from typing import TypeVar

import numpy as np

from mcdist.core.distinct import distinct_integers
from mcdist.kernels.jit import inline, kernel

Numbers = TypeVar("Numbers", float, np.ndarray)

KEY, COUNT, MEAN, M2, M3, M4, PAST, PAST_SQUARE, PAST_REWARD = range(9)
WIDTH = 9
# In place of a next state, beside END:
CUT = -2  # the episode was cut, and nothing says where it went
START = -3  # episodes began so, and MEAN is the share of them that were cut
CHANCE = -4  # MEAN is the target's probability of the action
SPAN = 1 << 27  # a key is below 2^53, so a float holds it


def keys_of(pair: np.ndarray, after: np.ndarray | int) -> np.ndarray:
    return pair.astype(np.int64) * SPAN + (after - CHANCE)


def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs, and what came after them."""
    pair, after = np.divmod(keys.astype(np.int64), SPAN)
    return pair, after + CHANCE


def renumbered_pairs(pair: np.ndarray, numbers: np.ndarray, actions: int) -> np.ndarray:
    """The same pairs, where state s has the number `numbers[s]`."""
    state, action = np.divmod(pair, actions)
    return numbers[state].astype(np.int64) * actions + action


def renumbered_keys(keys: np.ndarray, numbers: np.ndarray, actions: int) -> np.ndarray:
    """The same transitions, where state s has the number `numbers[s]`."""
    pair, after = split(keys)
    is_state = after >= 0
    after[is_state] = numbers[after[is_state]]
    return keys_of(renumbered_pairs(pair, numbers, actions), after)


def moments_about(fields: np.ndarray, gap: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """M2, M3 and M4 about a centre that is `gap` below the mean: of one record, or of many by [field, record]."""
    n, m2, m3, m4 = fields[COUNT], fields[M2], fields[M3], fields[M4]
    square = n * gap * gap
    return m2 + square, m3 + gap * (3 * m2 + square), m4 + gap * (4 * m3 + gap * (6 * m2 + square))


_record_about = inline(moments_about)


def records_of(
    keys: np.ndarray, reward: np.ndarray, count: np.ndarray | None = None, past: np.ndarray | None = None
) -> np.ndarray:
    """The records of steps, each of which occurred `count` times."""
    group, pools = _grouped(keys)
    _pool_steps(group, reward, count, past, pools)
    return pools if count is None else pools[pools[:, COUNT] > 0]


def pooled(records: np.ndarray) -> np.ndarray:
    """One record for each key."""
    group, pools = _grouped(records[:, KEY])
    _pool(records, group, pools)
    return pools


def _grouped(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place among empty records. They are in the order of first coming, however states are numbered."""
    distinct, group = distinct_integers(keys)
    pools = np.zeros((len(distinct), WIDTH))
    pools[:, KEY] = distinct
    return group, pools


@kernel
def _pool_steps(
    group: np.ndarray, reward: np.ndarray, count: np.ndarray | None, past: np.ndarray | None, pools: np.ndarray
) -> None:
    for i in range(len(group)):
        n = 1.0 if count is None else count[i]
        pools[group[i], COUNT] += n
        pools[group[i], MEAN] += n * reward[i]
    for pool in pools:
        pool[MEAN] /= pool[COUNT]
    for i in range(len(group)):
        n = 1.0 if count is None else count[i]
        pool = pools[group[i]]
        gap = reward[i] - pool[MEAN]
        square = n * gap * gap
        pool[M2] += square
        pool[M3] += gap * square
        pool[M4] += gap * (gap * square)
        if past is not None:
            pool[PAST] += n * past[i]
            pool[PAST_SQUARE] += n * past[i] * past[i]
            pool[PAST_REWARD] += n * past[i] * reward[i]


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
        pool[M2] += m2
        pool[M3] += m3
        pool[M4] += m4
        for field in range(PAST, WIDTH):
            pool[field] += record[field]
