"""Records of transitions. Each is for one pair of a state and an action, and one thing that came after it.

A record has its key, its count and the mean reward. For errors it also has the reward's moments about that mean, and
sums of the episode's past: the total of (ratio - 1) over its earlier steps. Nothing is held for what never occurred.
"""

from typing import TypeVar

import numpy as np
import pyarrow as pa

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


def records_of(keys: np.ndarray, reward: np.ndarray, count: np.ndarray, past: np.ndarray | float = 0.0) -> np.ndarray:
    """The records of steps, each of which occurred `count` times."""
    fields = np.zeros((WIDTH, len(keys)))
    fields[KEY] = keys
    fields[COUNT] = count
    fields[MEAN] = reward
    fields[PAST] = count * past
    fields[PAST_SQUARE] = fields[PAST] * past
    fields[PAST_REWARD] = fields[PAST] * reward
    return pooled(fields.T if count.all() else fields.T[count > 0])


def pooled(records: np.ndarray) -> np.ndarray:
    """One record for each key, in the order of their first coming, which does not depend on how states are numbered."""
    coded = pa.array(records[:, KEY].astype(np.int64)).dictionary_encode()
    pools = np.zeros((len(coded.dictionary), WIDTH))
    pools[:, KEY] = coded.dictionary
    _pool(records, np.asarray(coded.indices), pools)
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
        pool[M2] += m2
        pool[M3] += m3
        pool[M4] += m4
        for field in range(PAST, WIDTH):
            pool[field] += record[field]
