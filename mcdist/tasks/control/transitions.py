"""Counts where each state and action led, in a hash table that the compiled loop can fill too."""

import numpy as np
from numpy import uint32, uint64

from mcdist.core.table import END
from mcdist.estimators.returns import Steps
from mcdist.estimators.tally import Part
from mcdist.kernels.jit import inline, kernel

CUT = -2  # in place of a next state, which a step at the limit does not show
KEY, COUNT, REWARD = range(3)  # a slot's fields. A key of 0 marks a free slot
SPAN = 1 << 26  # above any next state, and so small that a key is exact as a float
GOLDEN = 0x9E3779B97F4A7C15  # for Fibonacci hashing
CHUNK = 2048  # steps counted between two looks at the room that is left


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
def _add_rows(slots: np.ndarray, keys: np.ndarray, sums: np.ndarray) -> int:
    added = 0
    for i in range(len(keys)):
        added += _add(slots, keys[i], sums[i, 0], sums[i, 1])
    return added


@kernel
def last_states(cut: np.ndarray, next_state: np.ndarray) -> None:
    for e in range(len(cut)):
        next_state[e] = CUT if cut[e] else END


@kernel
def count_steps(
    slots: np.ndarray, steps: Steps, pair: np.ndarray, actions: int, next_state: np.ndarray, first: int, stop: int
) -> int:
    """Backwards from `stop`, with `next_state` kept by episode. Returns the number of new transitions."""
    added = 0
    for back in range(stop - first):
        i = uint64(stop - 1 - back)
        e, o = steps.episode[i], steps.outcome[i]
        added += _add(slots, (pair[o] + 1) * SPAN + next_state[e] - CUT, 1.0, steps.reward[o])
        next_state[e] = pair[o] // uint32(actions)
    return added


def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs and the next states."""
    return keys // SPAN - 1, keys % SPAN + CUT


def join(pair: np.ndarray, next_state: np.ndarray) -> np.ndarray:
    return np.asarray((pair + 1) * SPAN + next_state - CUT)


class Transitions:
    """By pair and next state: the number of steps, and the sum of their rewards."""

    def __init__(self) -> None:
        self.slots, self.size = np.zeros((1, 3)), 0

    def reserve(self, more: int) -> np.ndarray:
        """The slots, which stay half free after so many more transitions."""
        if 2 * (self.size + more) > len(self.slots):
            held = self.listed()
            self.slots = np.zeros((2 << (self.size + more).bit_length(), 3))
            _add_rows(self.slots, *held)
        return self.slots

    def count(self, steps: Steps, pair: np.ndarray, cut: np.ndarray, actions: int, next_state: np.ndarray) -> None:
        last_states(cut, next_state)
        stop = len(steps.episode)
        while stop:
            room = len(self.reserve(CHUNK)) // 2 - self.size
            first = max(stop - room, 0)
            self.size += count_steps(self.slots, steps, pair, actions, next_state, first, stop)
            stop = first

    def merge(self, keys: np.ndarray, sums: np.ndarray) -> None:
        self.size += _add_rows(self.reserve(len(keys)), keys, sums)

    def listed(self) -> Part:
        """In the order of the keys, which does not depend on how the table grew."""
        held = self.slots[self.slots[:, KEY] > 0]
        held = held[held[:, KEY].argsort()]
        return Part(held[:, KEY].astype(np.int64), held[:, COUNT:].copy())
