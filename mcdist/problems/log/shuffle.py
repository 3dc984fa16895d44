"""Puts rows in order: they are dealt to piles by ranges of episode ids, and each pile is sorted by itself."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.core.episodes import sort_by_episode
from mcdist.io.tables.memory import empty
from mcdist.kernels.jit import kernel
from mcdist.problems.log.chunks import Chunk, gathered, joined, taken
from mcdist.problems.log.keys import ids_of, key_order, ranked, widened, words_of

PILE_ROWS = 1 << 18, 1 << 20  # the fewest and the most to aim at
PILES = 32
SAMPLED = 257  # one id in so many rows helps to choose the ranges


def bounds(samples: Sequence[np.ndarray]) -> np.ndarray:
    """The lowest key of each pile."""
    words = max(keys.shape[1] for keys in samples)
    sample = np.concatenate([widened(keys, words) for keys in samples])
    rows = SAMPLED * len(sample)
    piles = 1 + rows // np.clip(rows // PILES, *PILE_ROWS)
    return sample[key_order(sample)[np.arange(piles) * len(sample) // piles]]


@kernel
def _find_piles(keys: np.ndarray, words: tuple[int, ...], lowest: np.ndarray, pile: np.ndarray) -> None:
    """A binary search, with no branch, of many keys at once. `pile` starts as zeros."""
    for first in range(0, len(pile), 1024):
        size = len(lowest)
        while size > 1:
            half = size // 2
            for i in range(np.uint64(first), np.uint64(min(first + 1024, len(pile)))):
                bound, reaches = np.uint32(pile[i] + half), True
                for word in range(len(words) - 1, -1, -1):
                    reaches = (keys[i, word] > lowest[bound, word]) | ((keys[i, word] == lowest[bound, word]) & reaches)
                pile[i] += half * reaches
            size -= half


def _grouped(group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, one group's after another's, and where each group starts and ends."""
    order, ends = empty(len(group), np.uint32), np.zeros(groups + 2, np.uint32)
    sort_by_episode(group, order, ends[1:])
    return order, ends[:-1]


def dealt(chunks: Iterator[Chunk], lowest: np.ndarray) -> Iterator[tuple[int, Chunk]]:
    """Rows keep their order within a pile."""
    alike = (chunk | {"key": widened(chunk["key"], lowest.shape[1])} for chunk in chunks)
    for rows in map(joined, gathered(alike, 2048 * len(lowest))):  # so that no pile gets mere crumbs
        pile = np.zeros(len(rows["key"]), np.uint32)
        _find_piles(rows["key"], words_of(lowest), lowest, pile)
        order, edges = _grouped(pile, len(lowest))
        by_pile, firsts = taken(rows, order), edges.tolist()
        for number in np.flatnonzero(np.diff(edges)).tolist():
            yield number, {name: values[firsts[number] : firsts[number + 1]] for name, values in by_pile.items()}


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
    keys, episode = ranked(rows.pop("key"))
    order, edges = empty(len(episode), np.uint32), np.zeros(len(keys) + 1, np.uint32)
    moment = rows.get("step", rows.get("time"))
    if moment is None:
        order, edges = _grouped(episode, len(keys))
    elif not ("step" in rows and _place(episode, moment, int(moment.min()), edges, order)):
        by_moment = np.argsort(moment).astype(np.uint32)  # ties within an episode are refused, in either order
        order, edges = _grouped(episode[by_moment], len(keys))
        order = by_moment[order]
    opens = np.zeros(len(order), bool)
    opens[edges[:-1]] = True
    ids = {"episode": ids_of(keys, as_text).take(episode[order])} if with_ids else {}
    return taken(rows, order) | ids | {"opens": opens}
