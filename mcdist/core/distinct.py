"""Numbers keys in the order that they first come, with a hash table. A key is a row of 64-bit words."""

import numpy as np

from mcdist.io.tables.memory import empty
from mcdist.kernels.jit import inline, kernel, signed

HASHED_AT_ONCE = 1024
SLOTS_PER_KEY = 2  # that there is room for. The table is mostly far from full


def words_of(keys: np.ndarray) -> tuple[int, ...]:
    """A kernel knows a tuple's length as it is compiled, and so unrolls its loops over the words."""
    return tuple(range(keys.shape[1]))


def widened(keys: np.ndarray, words: int) -> np.ndarray:
    """The same keys, with zeros added to make so many words."""
    return keys if keys.shape[1] == words else np.pad(keys, ((0, 0), (0, words - keys.shape[1])))


@inline
def _differ(keys: np.ndarray, row: int, distinct: np.ndarray, number: int, words: int) -> bool:
    bits = np.uint64(0)
    for word in range(words):
        bits |= distinct[number, word] ^ keys[row, word]
    return bool(bits != 0)


@inline
def _slot(keys: np.ndarray, row: int, words: int, slots: int) -> np.uint64:
    mixed = np.uint64(0)
    for word in range(words):
        mixed = (mixed ^ (mixed >> np.uint64(32)) ^ keys[row, word]) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32)


@kernel
def _number(
    keys: np.ndarray, each: tuple[int, ...], slots: np.ndarray, distinct: np.ndarray, found: int, numbers: np.ndarray,
    scratch: np.ndarray,
) -> int:  # fmt: skip
    """Number the keys, and append new ones to the `distinct` ones `found` so far. Returns how many there are then.

    The `slots` are a hash table of numbers, where 0 stands for the first key and also for none.
    """
    words = len(each)
    first_slot, missed = scratch[0], scratch[1]
    for first in range(np.uint64(0), np.uint64(len(keys)), np.uint64(len(missed))):
        # Most keys are in their first slot. In short loops with no branch, many look-ups wait for memory at once.
        rows = np.uint64(min(len(missed), len(keys) - signed(first)))
        for j in range(rows):
            first_slot[j] = _slot(keys, first + j, words, len(slots))
        for j in range(rows):
            numbers[first + j] = slots[first_slot[j]]
        misses = np.uint64(0)
        for j in range(rows):
            missed[misses] = j
            misses += np.uint64(_differ(keys, first + j, distinct, numbers[first + j], words))
        for j in missed[:misses]:
            i, slot = first + j, np.uint64(first_slot[j])
            while slots[slot] and _differ(keys, i, distinct, slots[slot], words):
                slot = slot - np.uint64(1) if slot else np.uint64(len(slots) - 1)
            if not slots[slot] and _differ(keys, i, distinct, 0, words):
                for word in range(words):
                    distinct[found, word] = keys[i, word]
                slots[slot] = found
                found += 1
            numbers[i] = slots[slot]
    return found


class DistinctKeys:
    """The keys that have come so far. A key's number is its place in `keys`."""

    def __init__(self, expected: int = 0) -> None:
        """It grows as needed, but is quicker if no more keys come than were `expected`."""
        self.expected = expected
        self.count = 0
        self._room = np.zeros((0, 1), np.uint64)
        self._scratch = np.empty((2, HASHED_AT_ONCE), np.uint32)

    @property
    def keys(self) -> np.ndarray:
        return self._room[: self.count]

    def number(self, keys: np.ndarray) -> np.ndarray:
        """The number of each of these keys."""
        numbers = empty(len(keys), np.uint32)
        if not len(keys):
            return numbers
        words, most = max(keys.shape[1], self._room.shape[1]), self.count + len(keys)
        if most > len(self._room) or words > self._room.shape[1]:
            self._make_room(max(most + self.count, self.expected), words)
        keys = widened(keys, words)
        if not self.count:
            self._room[0] = keys[0]
            self.count = 1
        self.count = _number(keys, words_of(keys), self._slots, self._room, self.count, numbers, self._scratch)
        return numbers

    def _make_room(self, size: int, words: int) -> None:
        known = self.keys
        self._room = empty((size, words), np.uint64)
        self._slots = empty(SLOTS_PER_KEY * size, np.uint32)
        self._slots[:] = 0
        self.count = 0
        self.number(known)


def distinct_integers(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ones in the order that they first come, and the place of each integer among them."""
    distinct = DistinctKeys()
    numbers = distinct.number(np.ascontiguousarray(integers, np.int64).view(np.uint64)[:, None])
    return distinct.keys[:, 0].view(np.int64), numbers
