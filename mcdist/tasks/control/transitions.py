"""Counts where each state and action led, in a hash table that the compiled loop can fill too."""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from mcdist.core.table import END
from mcdist.estimators.tallies.base import Part
from mcdist.estimators.terms.backward import Steps
from mcdist.kernels.jit import inline, kernel

CUT = -2  # in place of a next state, which a step at the limit does not show
KEY, COUNT, REWARD = range(3)  # a slot's fields. A key of 0 marks a free slot
SPAN = 1 << 26  # above any next state, and so small that a key is exact as a float
GOLDEN = 0x9E3779B97F4A7C15  # for Fibonacci hashing


class Slots(NamedTuple):
    fields: np.ndarray
    room: np.ndarray  # room[0] more may be taken, so that half stay free


@inline
def _add(slots: np.ndarray, key: int, count: float, reward: float) -> bool:
    """Returns whether the key is new."""
    last = uint64(len(slots) - 1)
    place = (uint64(key) * uint64(GOLDEN) >> uint64(32)) & last
    while slots[place, KEY] != key and slots[place, KEY] != 0:
        place = (place + uint64(1)) & last
    is_new = slots[place, KEY] == 0
    slots[place, KEY] = key
    slots[place, COUNT] += count
    slots[place, REWARD] += reward
    return bool(is_new)


@kernel
def _add_rows(slots: Slots, keys: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(keys)):
        slots.room[0] -= _add(slots.fields, keys[i], sums[i, 0], sums[i, 1])


@kernel
def count_steps(
    slots: Slots, steps: Steps, pair: np.ndarray, actions: int, cut: np.ndarray, next_state: np.ndarray, left: int
) -> int:
    """Count the first `left` steps backwards, with `next_state` kept by episode. Returns how many found no room."""
    if left == len(steps.episode):
        for e in range(len(cut)):
            next_state[e] = CUT if cut[e] else END
    room = slots.room[0]
    while left > 0 and room > 0:
        left -= 1
        e, o = steps.episode[uint64(left)], steps.outcome[uint64(left)]
        room -= _add(slots.fields, (pair[o] + 1) * SPAN + next_state[e] - CUT, 1.0, steps.reward[o])
        next_state[e] = pair[o] // uint32(actions)
    slots.room[0] = room
    return left


def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs and the next states."""
    return keys // SPAN - 1, keys % SPAN + CUT


def join(pair: np.ndarray, next_state: np.ndarray) -> np.ndarray:
    return np.asarray((pair + 1) * SPAN + next_state - CUT)


class Transitions:
    """By pair and next state: the number of steps, and the sum of their rewards."""

    def __init__(self, room: int = 0) -> None:
        self.slots = _empty(room)

    def __len__(self) -> int:
        return len(self.slots.fields) // 2 - int(self.slots.room[0])

    def reserve(self, more: int) -> Slots:
        if more > self.slots.room[0]:
            held, self.slots = self.listed(), _empty(len(self) + more)
            _add_rows(self.slots, *held)
        return self.slots

    def count(self, steps: Steps, pair: np.ndarray, actions: int, cut: np.ndarray, next_state: np.ndarray) -> None:
        left = len(steps.episode)
        while left:
            left = count_steps(self.reserve(min(left, 1024)), steps, pair, actions, cut, next_state, left)

    def merge(self, keys: np.ndarray, sums: np.ndarray) -> None:
        _add_rows(self.reserve(len(keys)), keys, sums)

    def listed(self) -> Part:
        """In the order of the keys, which does not depend on how the table grew."""
        keys = self.slots.fields[:, KEY]
        taken = np.flatnonzero(keys != 0)
        held = self.slots.fields.take(taken[keys[taken].argsort()], axis=0)
        return Part(held[:, KEY].astype(np.int64), held[:, COUNT:].copy())


def _empty(room: int) -> Slots:
    size = 1 << room.bit_length()
    return Slots(np.zeros((2 * size, 3)), np.array([size]))
