"""Counts transitions and sums their rewards, in a hash table that a compiled loop can fill too."""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from mcdist.core.table import END
from mcdist.counted.transitions import CHANCE, COUNT, CUT, KEY, SPAN
from mcdist.kernels.jit import inline, kernel

REWARD = 2  # a slot's field after KEY and COUNT: the sum of the rewards
FREE = 0  # the key of a free slot, which no step has
GOLDEN = 0x9E3779B97F4A7C15  # for Fibonacci hashing
FEWEST_FREE = 1024  # slots to reserve for a block's steps


class HashTable(NamedTuple):
    slots: np.ndarray
    room: np.ndarray  # room[0] more slots may be taken, so that half stay free


class CountedSteps(NamedTuple):
    """A block, as the kernel takes it."""

    episode: np.ndarray  # by step
    outcome: np.ndarray
    pair: np.ndarray  # by outcome
    reward: np.ndarray
    cut: np.ndarray  # by episode
    after: np.ndarray  # room for a state, by episode
    actions: int


@inline
def _add(slots: np.ndarray, key: int, count: float, reward: float) -> bool:
    """Add to a key's slot. Returns whether the key is new."""
    last = uint64(len(slots) - 1)
    place = (uint64(key) * uint64(GOLDEN) >> uint64(32)) & last
    while slots[place, KEY] != key and slots[place, KEY] != FREE:
        place = (place + uint64(1)) & last
    is_new = slots[place, KEY] == FREE
    slots[place, KEY] = key
    slots[place, COUNT] += count
    slots[place, REWARD] += reward
    return bool(is_new)


@kernel
def _add_sums(table: HashTable, keys: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(keys)):
        table.room[0] -= _add(table.slots, keys[i], sums[i, 0], sums[i, 1])


@kernel
def count_steps(table: HashTable, steps: CountedSteps, count: np.ndarray | None, left: int) -> int:
    """Count the first `left` steps, last first. Returns how many found no room. `count` is by episode."""
    after = steps.after
    if left == len(steps.episode):
        for e in range(len(steps.cut)):
            after[e] = CUT if steps.cut[e] else END
    room = table.room[0]
    while left > 0 and room > 0:
        left -= 1
        e, o = steps.episode[uint64(left)], steps.outcome[uint64(left)]
        times = 1.0 if count is None else count[e]
        if times > 0:
            key = steps.pair[o] * SPAN + after[e] - CHANCE
            room -= _add(table.slots, key, times, times * steps.reward[o])
        after[e] = steps.pair[o] // uint32(steps.actions)
    table.room[0] = room
    return left


class TransitionCounter:
    """Counts each transition's steps, and takes the sum of their rewards."""

    def __init__(self, room: int = 0) -> None:
        self.table = _empty(room)

    def __len__(self) -> int:
        return len(self.table.slots) // 2 - int(self.table.room[0])

    def reserve(self, more: int) -> HashTable:
        if more > self.table.room[0]:
            keys, sums = self.listed()
            self.table = _empty(len(keys) + more)
            _add_sums(self.table, keys, sums)
        return self.table

    def count(self, steps: CountedSteps, count: np.ndarray | None) -> None:
        left = len(steps.episode)
        while left:
            left = count_steps(self.reserve(min(left, FEWEST_FREE)), steps, count, left)

    def merge(self, keys: np.ndarray, sums: np.ndarray) -> None:
        _add_sums(self.reserve(len(keys)), keys, sums)

    def listed(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys, and the two sums of each. They are in order, which does not depend on how the table grew."""
        slots = self._taken()
        return slots[:, KEY].astype(np.int64), slots[:, COUNT:].copy()

    def records(self) -> np.ndarray:
        """The counts as records with the fields up to MEAN, which make a model without errors."""
        records = self._taken()
        records[:, REWARD] /= records[:, COUNT]
        return records

    def _taken(self) -> np.ndarray:
        keys = self.table.slots[:, KEY]
        taken = np.flatnonzero(keys != FREE)
        return self.table.slots.take(taken[keys[taken].argsort()], axis=0)


def _empty(room: int) -> HashTable:
    size = 1 << room.bit_length()
    return HashTable(np.zeros((2 * size, 3)), np.array([size]))
