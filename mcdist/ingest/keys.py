"""Episode ids as keys: a row of words for each, which sort as the ids do."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import look_up
from mcdist.ingest.chunks import copied, split_like
from mcdist.io.tables.memory import as_numpy, empty
from mcdist.io.tables.text import as_integers
from mcdist.kernels.jit import inline, kernel, signed

CLOSE = 4  # keys that span at most so many numbers a row are ranked without hashing
HASHED_AT_ONCE = 1024
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
_SIGN = np.uint64(1 << 63)


class NumberedKeys(NamedTuple):
    distinct: np.ndarray
    numbers: np.ndarray  # by row: the place of its key among the distinct ones


@kernel
def _pad(offsets: np.ndarray, words_at: np.ndarray, keys: np.ndarray) -> None:
    """`words_at` has the eight bytes from each place in the text."""
    for word in range(keys.shape[1]):
        for i in range(len(keys)):
            stop = signed(offsets[i + 1])
            first = min(offsets[i] + 8 * word, stop)
            keys[i, word] = words_at[np.uint64(first - offsets[0])] & _LOW_BYTES[np.uint64(min(stop - first, 8))]


def keys_of(ids: pa.Array, as_text: bool) -> tuple[np.ndarray, bool]:
    """The keys, and whether the ids were taken as text."""
    if as_text or not pa.types.is_signed_integer(ids.type):
        ids = ids.cast(pa.string()) if as_text else as_integers(ids.cast(pa.string()))
    if pa.types.is_integer(ids.type):
        numbers = as_numpy(ids.cast(pa.int64())).view(np.uint64)
        return np.bitwise_xor(numbers, _SIGN, out=empty(len(ids), np.uint64))[:, None], False
    offsets = np.frombuffer(ids.buffers()[1], np.int32)[ids.offset :][: len(ids) + 1]
    text = copied(np.frombuffer(ids.buffers()[2], np.uint8)[offsets[0] : offsets[-1]], np.zeros(8, np.uint8))
    longest = (offsets[1:] - offsets[:-1]).max()
    keys = empty((len(ids), (longest + 7) // 8), np.uint64)
    _pad(offsets, np.ndarray(len(text) - 7, "<u8", text, strides=(1,)), keys)
    return keys.byteswap(inplace=True), True  # so that a word's first byte is its highest


def ids_of(keys: np.ndarray, as_text: bool) -> pa.Array:
    if not as_text:
        return pa.array((keys[:, 0] ^ _SIGN).view(np.int64))
    return pa.array(keys.astype(">u8").view(f"S{8 * keys.shape[1]}")[:, 0]).cast(pa.string())


def words_of(keys: np.ndarray) -> tuple[int, ...]:
    """A kernel knows a tuple's length as it is compiled, and so unrolls its loops over the words."""
    return tuple(range(keys.shape[1]))


def widened(keys: np.ndarray, words: int) -> np.ndarray:
    return keys if keys.shape[1] == words else np.pad(keys, ((0, 0), (0, words - keys.shape[1])))


def key_order(keys: np.ndarray) -> np.ndarray:
    """NumPy sorts single words with vectors. So while any tie, sort by the rank so far and the next half word."""
    sorted_by = keys[:, 0]
    order = sorted_by.argsort()
    for half in keys[:, 1:].astype(">u8").view(">u4").T:
        rises = np.diff(sorted_by[order]) > 0
        if rises.all():
            break
        rank = np.zeros(len(keys), np.uint64)
        rank[order[1:]] = rises.cumsum()
        sorted_by = rank << np.uint64(32) | half
        order = sorted_by.argsort()
    return order


@kernel
def _rank_close(keys: np.ndarray, lowest: Any, rank: np.ndarray, distinct: np.ndarray, numbers: np.ndarray) -> int:
    """Number the keys in order, by a `rank` for each number from the lowest on. Returns how many there are."""
    rank[:] = 0
    for i in range(len(keys)):
        rank[keys[i] - lowest] = 1
    found = np.uint32(0)
    for offset in range(np.uint64(len(rank))):
        distinct[found] = lowest + offset  # which the next overwrites, unless it occurs
        rank[offset], found = found, np.uint32(found + rank[offset])
    for i in range(len(keys)):
        numbers[i] = rank[keys[i] - lowest]
    return int(found)


@inline
def _differ(keys: np.ndarray, row: Any, distinct: np.ndarray, number: Any, words: int) -> bool:
    bits = np.uint64(0)
    for word in range(words):
        bits |= distinct[number, word] ^ keys[row, word]
    return bool(bits != 0)


@inline
def _slot(keys: np.ndarray, row: Any, words: int, slots: int) -> Any:
    mixed = np.uint64(0)
    for word in range(words):
        mixed = (mixed ^ (mixed >> np.uint64(32)) ^ keys[row, word]) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32)


@kernel
def _hash(
    keys: np.ndarray, each: tuple[int, ...], slots: np.ndarray, distinct: np.ndarray, found: int, numbers: np.ndarray,
    scratch: np.ndarray,
) -> int:  # fmt: skip
    """Number the keys as they first come, after those `found`. Returns their count, or 0 if they crowd the `slots`.

    The slots are a hash table of numbers, where 0 stands for the first key and also for none.
    """
    words = len(each)
    first_slot, missed = scratch[0], scratch[1]
    for first in range(np.uint64(0), np.uint64(len(keys)), np.uint64(len(missed))):
        if 2 * (found + len(missed)) > len(slots):
            return 0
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


def _by_hashing(arrays: list[np.ndarray], size: int, distinct: np.ndarray, numbers: np.ndarray) -> int:
    """Number the keys with a hash table of at least this size. Returns how many there are."""
    slots, scratch = empty(size + 4 * HASHED_AT_ONCE, np.uint32), np.empty((2, HASHED_AT_ONCE), np.uint32)
    slots[:] = 0
    distinct[0] = arrays[0][0]
    found = 1
    for keys, own in zip(arrays, split_like(numbers, arrays), strict=True):
        found = _hash(keys, words_of(keys), slots, distinct, found, own, scratch)
        if not found:
            return _by_hashing(arrays, 3 * len(slots), distinct, numbers)
    return found


def numbered(arrays: list[np.ndarray]) -> NumberedKeys:
    """The keys of all the arrays, which have one width, numbered in any order."""
    rows, words = sum(map(len, arrays)), arrays[0].shape[1]
    distinct, numbers = empty((rows, words), np.uint64), empty(rows, np.uint32)
    if words == 1:
        keys = copied(*arrays)[:, 0]
        lowest = keys.min()
        span = int(keys.max() - lowest)
        if span < CLOSE * rows:
            found = _rank_close(keys, lowest, empty(span + 1, np.uint32), distinct[:, 0], numbers)
            return NumberedKeys(copied(distinct[:found]), numbers)
    # A slot for each row is too few if half of the keys differ, but so small a table may stay in the cache.
    found = _by_hashing(arrays, rows, distinct, numbers)
    return NumberedKeys(copied(distinct[:found]), numbers)


def ranked(arrays: list[np.ndarray]) -> NumberedKeys:
    """The keys of all the arrays, which have one width, numbered from the lowest to the highest."""
    distinct, numbers = numbered(arrays)
    if distinct.shape[1] == 1 and (distinct[:-1] < distinct[1:]).all():
        return NumberedKeys(distinct, numbers)
    order, rank = key_order(distinct), np.empty(len(distinct), np.uint32)
    rank[order] = np.arange(len(distinct))
    return NumberedKeys(distinct.take(order, axis=0), look_up(rank, numbers))
