"""Puts rows in order: they are dealt to piles by ranges of episode ids, and each pile is sorted by itself."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import look_up, sort_by_episode
from mcdist.io.tables.text import as_integers
from mcdist.kernels.jit import kernel
from mcdist.problems.log.crew import Chunk, empty

PILE_ROWS = 1 << 18, 1 << 21  # the fewest and the most to aim at
PILES = 128
SAMPLED = 257  # one id in so many rows helps to choose the ranges
_SIGN = np.uint64(1 << 63)


@kernel
def _pad(offsets: np.ndarray, text: np.ndarray, padded: np.ndarray) -> None:
    for i in range(len(padded)):
        for j in range(offsets[i + 1] - offsets[i]):
            padded[i, np.uint64(j ^ 7)] = text[np.uint64(offsets[i] + j)]  # the first byte of a word is its highest


def keys_of(ids: Any, as_text: bool) -> tuple[np.ndarray, bool]:
    """A row of words for each id, which sort as the ids do, and whether those were taken as text."""
    if as_text or not pa.types.is_signed_integer(ids.type):
        ids = ids.cast(pa.string()) if as_text else as_integers(ids.cast(pa.string()))
    if pa.types.is_integer(ids.type):
        return (np.asarray(ids, np.int64).view(np.uint64) ^ _SIGN)[:, None], False
    offsets = np.frombuffer(ids.buffers()[1], np.int32)[ids.offset :][: len(ids) + 1]
    padded = np.zeros((len(ids), (np.diff(offsets).max() + 7) // 8 * 8), np.uint8)
    _pad(offsets, np.frombuffer(ids.buffers()[2], np.uint8), padded)
    return padded.view("<u8"), True


def _ids_of(keys: np.ndarray, as_text: bool) -> Any:
    if not as_text:
        return pa.array((keys[:, 0] ^ _SIGN).view(np.int64))
    return pa.array(keys.astype(">u8").view(f"S{8 * keys.shape[1]}")[:, 0]).cast(pa.string())


def _words(keys: np.ndarray) -> tuple[int, ...]:
    """A kernel knows a tuple's length as it is compiled, and so unrolls its loops over the words."""
    return tuple(range(keys.shape[1]))


def widened(keys: np.ndarray, words: int) -> np.ndarray:
    return keys if keys.shape[1] == words else np.pad(keys, ((0, 0), (0, words - keys.shape[1])))


def bounds(samples: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """The lowest key of each pile."""
    words = max(keys.shape[1] for keys in samples)
    sample = np.concatenate([widened(keys, words) for keys in samples])
    piles = 1 + rows // np.clip(rows // PILES, *PILE_ROWS)
    return sample[np.lexsort(sample.T[::-1])[np.arange(piles) * len(sample) // piles]]


@kernel
def _find_piles(keys: np.ndarray, words: tuple[int, ...], lowest: np.ndarray, pile: np.ndarray) -> None:
    """Counting the bounds that a key reaches is done with vectors, and so beats a search. Both are by word."""
    for first in range(0, len(pile), 1024):
        for bound in range(1, lowest.shape[1]):
            for i in range(np.uint64(first), np.uint64(min(first + 1024, len(pile)))):
                reaches = True
                for word in range(len(words) - 1, -1, -1):
                    reaches = (keys[word, i] > lowest[word, bound]) | ((keys[word, i] == lowest[word, bound]) & reaches)
                pile[i] += reaches


def _empty(rows: int, like: np.ndarray) -> np.ndarray:
    return empty((rows, *like.shape[1:]), like.dtype)


def joined(chunks: list[Chunk]) -> Chunk:
    def join(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays, out=_empty(sum(map(len, arrays)), max(arrays, key=lambda x: x.itemsize)))

    return chunks[0] if len(chunks) == 1 else {name: join([chunk[name] for chunk in chunks]) for name in chunks[0]}


def gathered(chunks: Iterator[Chunk], rows: int) -> Iterator[Chunk]:
    """Joined until each but the last has so many rows."""
    run, held = [], 0
    for chunk in chunks:
        run.append(chunk)
        if (held := held + len(chunk["reward"])) >= rows:
            yield joined(run)
            run, held = [], 0
    if run:
        yield joined(run)


@kernel
def _take(values: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    for column in range(values.shape[1]):
        for i in range(len(order)):
            out[i, column] = values[order[i], column]


def _taken(rows: Chunk, order: np.ndarray) -> Chunk:
    taken = {name: _empty(len(order), values) for name, values in rows.items()}
    for name, values in rows.items():
        _take(values.reshape(len(values), -1), order, taken[name].reshape(len(order), -1))
    return taken


def _grouped(group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, one group's after another's, and where each group starts and ends."""
    order, ends = np.empty(len(group), np.uint32), np.zeros(groups + 2, np.uint32)
    sort_by_episode(group, order, ends[1:])
    return order, ends[:-1]


def dealt(chunks: Iterator[Chunk], lowest: np.ndarray) -> Iterator[tuple[int, Chunk]]:
    """Rows keep their order within a pile."""
    alike = (chunk | {"key": widened(chunk["key"], lowest.shape[1])} for chunk in chunks)
    for rows in gathered(alike, 2048 * len(lowest)):  # so that no pile gets mere crumbs
        yield from _deal(rows, lowest)


def _deal(rows: Chunk, lowest: np.ndarray) -> Iterator[tuple[int, Chunk]]:
    pile = np.zeros(len(rows["key"]), np.uint32)
    _find_piles(np.ascontiguousarray(rows["key"].T), _words(lowest), lowest.T.copy(), pile)
    order, edges = _grouped(pile, len(lowest))
    rows, firsts = _taken(rows, order), edges.tolist()
    for number in np.flatnonzero(np.diff(edges)).tolist():
        yield number, {name: values[firsts[number] : firsts[number + 1]] for name, values in rows.items()}


@kernel
def _number(
    keys: np.ndarray, each: tuple[int, ...], slots: np.ndarray, distinct: np.ndarray, numbers: np.ndarray
) -> int:
    """Number the keys as they first come. `slots` is a hash table, which holds each number plus 1."""
    found, words = 0, len(each)
    for i in range(len(keys)):
        mixed = np.uint64(0)
        for word in range(words):
            mixed = (mixed ^ (mixed >> np.uint64(32)) ^ keys[i, word]) * np.uint64(0x9E3779B97F4A7C15)
        slot = (mixed >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)
        while True:
            if slots[slot] == 0:
                for word in range(words):
                    distinct[found, word] = keys[i, word]
                slots[slot] = found = found + 1
            number, differs = np.uint32(slots[slot] - 1), np.uint64(0)
            for word in range(words):
                differs |= distinct[number, word] ^ keys[i, word]
            if differs == 0:
                break
            slot = slot - np.uint64(1) if slot else np.uint64(len(slots) - 1)
        numbers[i] = number
    return found


@kernel
def _place(episode: np.ndarray, step: np.ndarray, first: int, edges: np.ndarray, order: np.ndarray) -> bool:
    """Put each row where its step says. False if one is past its episode's end, or takes another's place."""
    for i in range(len(order)):
        order[i] = len(order)
        edges[episode[i] + np.uint32(1)] += 1
    for e in range(1, len(edges)):
        edges[e] += edges[e - 1]
    for i in range(len(order)):
        place = np.uint64(np.int64(edges[episode[i]]) + step[i] - first)
        if place >= edges[episode[i] + np.uint32(1)] or order[place] != len(order):
            return False
        order[place] = i
    return True


def in_order(rows: Chunk, as_text: bool, with_ids: bool) -> dict[str, Any]:
    """By episode, and then by step, by time, or as they came. `opens` marks each episode's first row."""
    rows = dict(rows)
    keys = rows.pop("key")
    distinct, episode = _empty(len(keys), keys), np.empty(len(keys), np.uint32)
    distinct = distinct[: _number(keys, _words(keys), np.zeros(2 * len(keys), np.uint32), distinct, episode)]
    by_id = np.lexsort(distinct.T[::-1]) if distinct.shape[1] > 1 else distinct[:, 0].argsort()
    rank = np.empty(len(distinct), np.uint32)
    rank[by_id] = np.arange(len(distinct))
    episode = look_up(rank, episode)
    order, edges = np.empty(len(episode), np.uint32), np.zeros(len(rank) + 1, np.uint32)
    moment = rows.get("step", rows.get("time"))
    if moment is None:
        order, edges = _grouped(episode, len(rank))
    elif not ("step" in rows and _place(episode, moment, int(moment.min()), edges, order)):
        by_moment = np.argsort(moment, kind="stable").astype(np.uint32)
        order, edges = _grouped(episode[by_moment], len(rank))
        order = by_moment[order]
    opens = np.zeros(len(order), bool)
    opens[edges[:-1]] = True
    ids = {"episode": _ids_of(distinct[by_id], as_text).take(episode[order])} if with_ids else {}
    return _taken(rows, order) | ids | {"opens": opens}
