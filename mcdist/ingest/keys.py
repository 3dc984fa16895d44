"""Episode ids as keys: a row of words for each, which sort as the ids do."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.distinct import DistinctKeys
from mcdist.core.episodes import look_up
from mcdist.ingest.chunks import copied
from mcdist.io.tables.memory import TextWords, as_numpy, empty
from mcdist.io.tables.text import as_integers
from mcdist.kernels.jit import inline, kernel

CLOSE = 4  # keys that span at most so many numbers a row are ranked without hashing
_HIGH_BYTES = np.array([256**8 - 256 ** (8 - count) for count in range(9)], np.uint64)
_SIGN = np.uint64(1 << 63)


class NumberedKeys(NamedTuple):
    distinct: np.ndarray
    numbers: np.ndarray  # by row: the place of its key among the distinct ones


@inline
def _reversed_bytes(word: np.uint64) -> np.uint64:
    """LLVM knows this as one instruction."""
    result = np.uint64(0)
    for byte in range(8):
        result |= (word >> np.uint64(8 * byte) & np.uint64(255)) << np.uint64(56 - 8 * byte)
    return result


@kernel
def _spell(offsets: np.ndarray, words: np.ndarray, keys: np.ndarray) -> None:
    """Fill each key with its text, first byte highest, and zeros."""
    for i in range(len(keys)):
        place, left = np.uint64(offsets[i]), np.uint64(offsets[i + 1] - offsets[i])
        for word in range(keys.shape[1]):
            count = min(left, np.uint64(8))
            keys[i, word] = _reversed_bytes(words[place]) & _HIGH_BYTES[count]
            place += count
            left -= count


def keys_of(ids: pa.Array, as_text: bool) -> tuple[np.ndarray, bool]:
    """The keys, and whether the ids were taken as text."""
    if as_text or not pa.types.is_signed_integer(ids.type):
        ids = ids.cast(pa.string()) if as_text else as_integers(ids.cast(pa.string()))
    if pa.types.is_integer(ids.type):
        numbers = as_numpy(ids.cast(pa.int64())).view(np.uint64)
        return np.bitwise_xor(numbers, _SIGN, out=empty(len(ids), np.uint64))[:, None], False
    text = TextWords.of(ids)
    longest = (text.offsets[1:] - text.offsets[:-1]).max()
    keys = empty((len(ids), (longest + 7) // 8), np.uint64)
    _spell(*text, keys)
    return keys, True


def ids_of(keys: np.ndarray, as_text: bool) -> pa.Array:
    if not as_text:
        return pa.array((keys[:, 0] ^ _SIGN).view(np.int64))
    return pa.array(keys.astype(">u8").view(f"S{8 * keys.shape[1]}")[:, 0]).cast(pa.string())


def key_order(keys: np.ndarray) -> np.ndarray:
    """The order that sorts the keys.

    NumPy sorts single words with vectors, so while any tie, sort by the rank so far and the next half word.
    """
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
def _rank_close(
    keys: np.ndarray, lowest: np.uint64, rank: np.ndarray, distinct: np.ndarray, numbers: np.ndarray
) -> int:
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


def numbered(arrays: list[np.ndarray]) -> NumberedKeys:
    """The keys of all the arrays, which have one width, numbered in any order."""
    rows = sum(map(len, arrays))
    if arrays[0].shape[1] == 1:
        keys = copied(*arrays)[:, 0]
        lowest = keys.min()
        span = int(keys.max() - lowest)
        if span < CLOSE * rows:
            distinct, numbers = empty((rows, 1), np.uint64), empty(rows, np.uint32)
            found = _rank_close(keys, lowest, empty(span + 1, np.uint32), distinct[:, 0], numbers)
            return NumberedKeys(copied(distinct[:found]), numbers)
    seen = DistinctKeys(expected=rows // 2)
    numbers = copied(*map(seen.number, arrays))
    return NumberedKeys(copied(seen.keys), numbers)


def ranked(arrays: list[np.ndarray]) -> NumberedKeys:
    """The keys of all the arrays, which have one width, numbered from the lowest to the highest."""
    distinct, numbers = numbered(arrays)
    if distinct.shape[1] == 1 and (distinct[:-1] < distinct[1:]).all():
        return NumberedKeys(distinct, numbers)
    order, rank = key_order(distinct), np.empty(len(distinct), np.uint32)
    rank[order] = np.arange(len(distinct))
    return NumberedKeys(distinct.take(order, axis=0), look_up(rank, numbers))
