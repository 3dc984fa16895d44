"""Each episode as one row: the sum of its rewards and the product of its ratios, which need no order.

So shuffled rows are not sorted for it. Each gets a mark: a hash of its step and end flags, above a count of 1. An
episode's marks add up to those of n steps in a row only if none is repeated, skipped or past the end, but for a chance
of 2⁻³⁶.
"""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from mcdist.core.distinct import widened
from mcdist.ingest.chunks import Chunk, copied, gathered, split_like
from mcdist.ingest.keys import NumberedKeys, numbered, ranked
from mcdist.ingest.retries import NeedsRows, NeedsWhole
from mcdist.io.tables.memory import empty
from mcdist.kernels.jit import inline, kernel

COUNT_BITS = 26  # more than the longest episode needs
ADDED_ROWS = 1 << 20  # of a part, that are added up before they are dealt


@inline
def _is_safe(weight: float) -> bool:
    """Whether it is so far from the ends of a float's range that no ratio can carry it past them."""
    return (weight < 1e100) & ((weight > 1e-100) | (weight == 0))


@kernel
def _add_runs(
    edges: np.ndarray, reward: np.ndarray, ratio: np.ndarray | None, gain: np.ndarray, weight: np.ndarray
) -> bool:
    """Sum the rewards and multiply the ratios between each two `edges`. False if a weight was ever not safe."""
    is_safe = True
    for e in range(len(gain)):
        total, product = 0.0, 1.0
        for i in range(np.uint64(edges[e]), np.uint64(edges[e + 1])):
            total += reward[i]
            if ratio is not None:
                product *= ratio[i]
                is_safe &= _is_safe(product)
        gain[e], weight[e] = total, product
    return is_safe


def of_ordered(chunk: Chunk) -> Chunk:
    """The sums by episode of rows whose episodes begin at `starts`."""
    starts = chunk["starts"]
    goes_on = int(not len(starts) or starts[0] > 0)  # the first rows are the rest of an earlier episode
    edges = np.concatenate([np.zeros(goes_on, np.int64), starts, [len(chunk["reward"])]])
    gain, weight = empty((2, len(edges) - 1))
    if not _add_runs(edges, chunk["reward"], chunk.get("ratio"), gain, weight):
        raise NeedsRows
    cut = {"cut": chunk["cut"][edges[1:] - 1]} if "cut" in chunk else {}
    steps = edges[1:] - edges[:-1]
    return {"reward": gain, "stated": weight, "steps": steps, "starts": np.arange(goes_on, len(gain)), **cut}


@kernel
def _mark(step: np.ndarray, last: np.ndarray | None, cut: np.ndarray | None, marks: np.ndarray) -> None:
    for i in range(len(marks)):
        mixed = np.uint64(step[i] * 4 + 1)
        if last is not None and cut is not None:
            mixed += np.uint64(last[i] * (1 + cut[i]))
        for _ in range(3):
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        marks[i] = mixed >> np.uint64(COUNT_BITS) << np.uint64(COUNT_BITS) | np.uint64(1)


def _marks(step: np.ndarray, last: np.ndarray | None = None, cut: np.ndarray | None = None) -> np.ndarray:
    marks = empty(len(step), np.uint64)
    _mark(step, last, cut, marks)
    return marks


def marked(batch: Chunk) -> Chunk:
    """Rows that can be added in any order. Without steps there is nothing to check, and a mark is only the count."""
    rows = {name: batch[name] for name in ("key", "reward", "ratio") if name in batch}
    if "step" not in batch:
        return rows | {"marks": np.ones(len(batch["key"]), np.uint64)}
    return rows | {"marks": _marks(batch["step"], batch.get("last"), batch.get("cut"))}


@kernel
def _add_rows(
    episode: np.ndarray, reward: np.ndarray, ratio: np.ndarray | None, marks: np.ndarray, sums: np.ndarray
) -> bool:
    is_safe = True
    for i in range(len(episode)):
        own = sums[episode[i]]
        own.reward += reward[i]
        own.marks += marks[i]
        if ratio is not None:
            own.ratio *= ratio[i]
            is_safe &= _is_safe(own.ratio)
    return is_safe


def _added(chunks: list[Chunk], number: Callable[[list[np.ndarray]], NumberedKeys]) -> Chunk:
    """One row for each key, in the order that `number` gives them."""
    words = max(chunk["key"].shape[1] for chunk in chunks)
    keys, episode = number([widened(chunk["key"], words) for chunk in chunks])
    sums = empty(len(keys), [("reward", float), ("ratio", float), ("marks", np.uint64)])
    sums["reward"], sums["ratio"], sums["marks"] = 0, 1, 0
    for chunk, own in zip(chunks, split_like(episode, [chunk["key"] for chunk in chunks]), strict=True):
        if not _add_rows(own, chunk["reward"], chunk.get("ratio"), chunk["marks"], sums):
            raise NeedsRows
    return {"key": keys} | {name: copied(sums[name]) for name in ("reward", "ratio", "marks")}


def partly_summed(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The rows, with those of an episode that lie near each other added up, if they are marked."""
    for run in gathered(chunks, ADDED_ROWS):
        yield from [_added(run, numbered)] if "marks" in run[0] else run


def of_marked(chunks: list[Chunk], headers: Collection[str]) -> Chunk:
    """The sums of some episodes, from all their marked rows. `step` is the one that each starts at."""
    sums = _added(chunks, ranked)
    marks, count = sums["marks"], len(sums["key"])
    episodes = {"reward": sums["reward"], "stated": sums["ratio"], "opens": np.ones(count, bool)}
    if "step" not in headers:
        return episodes | {"steps": marks.astype(np.int64)}
    steps = (marks % (1 << COUNT_BITS)).astype(np.int64)
    for first in (0, 1):
        before_last = np.append(np.uint64(0), _marks(first + np.arange(steps.max())).cumsum())[steps - 1]
        last, flags = first + steps - 1, np.ones(count, bool)
        last_mark = marks - before_last
        stops = last_mark == _marks(last)
        ends = last_mark == _marks(last, flags, ~flags)
        is_cut = last_mark == _marks(last, flags, flags)
        if (stops | ends | is_cut).all():
            cut = ~ends if "terminated" in headers else is_cut
            return episodes | {"steps": steps, "step": np.full(count, first), "cut": cut}
    raise NeedsWhole
