"""Puts rows in order: they are dealt to piles by ranges of episode ids, and each pile is sorted by itself."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcdist.core.distinct import widened, words_of
from mcdist.ingest.chunks import Chunk, Parsed, column, gathered, placed
from mcdist.ingest.keys import ids_of, key_order, ranked
from mcdist.io.tables.memory import empty
from mcdist.kernels.jit import kernel

PILE_ROWS = 1 << 18, 1 << 20  # the fewest and the most to aim at
PILES = 32
FEWEST_DEALT = 2048  # rows that a pile gets at a time, on average
SAMPLED = 257  # one id in so many rows helps to choose the ranges


def bounds(samples: Sequence[np.ndarray]) -> np.ndarray:
    """The lowest key of each pile."""
    words = max(keys.shape[1] for keys in samples)
    sample = np.concatenate([widened(keys, words) for keys in samples])
    rows = SAMPLED * len(sample)
    piles = 1 + rows // np.clip(rows // PILES, *PILE_ROWS)
    return sample[key_order(sample)[np.arange(piles) * len(sample) // piles]]


@kernel
def _search(keys: np.ndarray, words: tuple[int, ...], lowest: np.ndarray, levels: int, pile: np.ndarray) -> None:
    """A binary search of many keys at once. Each level adds a bit to `pile`, so that it needs no branch."""
    for first in range(0, len(pile), 1024):
        for level in range(levels - 1, -1, -1):
            for i in range(np.uint64(first), np.uint64(min(first + 1024, len(pile)))):
                bound, reaches = np.uint32((2 * pile[i] + 1) << level), True
                for word in range(len(words) - 1, -1, -1):
                    reaches = (keys[i, word] > lowest[bound, word]) | ((keys[i, word] == lowest[bound, word]) & reaches)
                pile[i] = 2 * pile[i] + reaches


def _piles(keys: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """For each key, the last pile whose `lowest` it reaches, or else the first."""
    last = len(lowest) - 1
    levels = last.bit_length()
    padded = lowest.take(range(1 << levels), axis=0, mode="clip")
    pile = np.zeros(len(keys), np.uint32)
    _search(keys, words_of(lowest), padded, levels, pile)
    return np.minimum(pile, last, out=pile)


@kernel
def _count(group: np.ndarray, edges: np.ndarray) -> None:
    for i in range(len(group)):
        edges[group[i] + np.uint32(1)] += 1
    for g in range(1, len(edges)):
        edges[g] += edges[g - 1]


def _edges(group: np.ndarray, groups: int) -> np.ndarray:
    """Where each group's rows start and end, once they lie together."""
    edges = np.zeros(groups + 1, np.uint32)
    _count(group, edges)
    return edges


@kernel
def _queue(group: np.ndarray, following: np.ndarray, places: np.ndarray) -> None:
    for i in range(len(group)):
        places[i] = following[group[i]]
        following[group[i]] += 1


def _as_they_come(group: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each row's place, behind the earlier ones of its group."""
    places = empty(len(group), np.uint32)
    _queue(group, edges.copy(), places)
    return places


def dealt(chunks: Iterator[Chunk], lowest: np.ndarray) -> Iterator[tuple[int, Chunk]]:
    """The rows in chunks that each belong to one pile, with its number. Rows keep their order within a pile."""
    alike = (chunk | {"key": widened(chunk["key"], lowest.shape[1])} for chunk in chunks)
    for run in gathered(alike, max(PILE_ROWS[0], FEWEST_DEALT * len(lowest))):
        pile = _piles(column(run, "key"), lowest)
        edges = _edges(pile, len(lowest))
        by_pile, firsts = placed(run, _as_they_come(pile, edges)), edges.tolist()
        for number in np.flatnonzero(np.diff(edges)).tolist():
            yield number, {name: values[firsts[number] : firsts[number + 1]] for name, values in by_pile.items()}


@kernel
def _by_step(
    episode: np.ndarray, step: np.ndarray, first: int, edges: np.ndarray, places: np.ndarray, taken: np.ndarray
) -> bool:
    """Put each row where its step says. False if one is past its episode's end, or takes another's place."""
    for i in range(len(places)):
        place = np.uint64(np.int64(edges[episode[i]]) + step[i] - first)
        if place >= edges[episode[i] + np.uint32(1)] or taken[place]:
            return False
        places[i], taken[place] = place, True
    return True


def _places(chunks: list[Chunk], episode: np.ndarray, edges: np.ndarray) -> np.ndarray:
    places = empty(len(episode), np.uint32)
    order = "step" if "step" in chunks[0] else "time"
    if order not in chunks[0]:
        return _as_they_come(episode, edges)
    moment = column(chunks, order)
    if order == "time" or not _by_step(episode, moment, int(moment.min()), edges, places, np.zeros(len(places), bool)):
        by_moment = np.argsort(moment)  # ties within an episode are refused, in either order
        places[by_moment] = _as_they_come(episode[by_moment], edges)
    return places


def in_order(chunks: list[Chunk], as_text: bool, with_ids: bool) -> Parsed:
    """The rows by episode, and then by step, by time, or as they came. `opens` marks each episode's first row."""
    keys, episode = ranked([chunk["key"] for chunk in chunks])
    edges, opens = _edges(episode, len(keys)), np.zeros(len(episode), bool)
    opens[edges[:-1]] = True
    without_keys = [{name: values for name, values in chunk.items() if name != "key"} for chunk in chunks]
    ids = {"episode": ids_of(keys, as_text).take(opens.cumsum() - 1)} if with_ids else {}
    return placed(without_keys, _places(chunks, episode, edges)) | ids | {"opens": opens}
