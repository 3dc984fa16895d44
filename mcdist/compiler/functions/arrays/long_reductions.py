"""The sums, searches and sorting of flat arrays in memory, which need other methods than those of short arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers, scalars
from mcdist.compiler.arithmetic.numbers import choose, labelled, types_of
from mcdist.compiler.containers.comparing import check_sortable, truth
from mcdist.compiler.functions import sums
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.stored import Stored
from mcdist.compiler.storage.sweeps import each_place, sweep


def at(items: Stored, index: Any) -> Any:
    return memory.read(items.buffer, items.address(index))


def rest(items: Stored) -> Stored:
    return items.seen_as(items.window[1:])


def _is_of(items: Stored, kind: type) -> bool:
    return scalars.kind_of_type(scalars.widest_type(items.buffer.types)) is kind


def in_turn(items: Stored) -> Any:
    first = sums.summable(at(items, 0))
    if _is_of(items, bool):
        return labelled(memory.count(items, truth), types_of(first))
    return memory.reduced(rest(items), lambda total, item: total + sums.summable(item), first)


def _blocks(start: int, length: int, blocks: list[tuple[int, int]], pairs: list[tuple[int, int]]) -> int:
    """Note NumPy's blocks, and each sum of two, which takes the first's place. Gives the place of the whole sum."""
    if length <= sums.BLOCK:
        blocks.append((start, length))
        return len(blocks) - 1
    half = sums.first_half(length)
    pairs.append((_blocks(start, half, blocks, pairs), _blocks(start + half, length - half, blocks, pairs)))
    return pairs[-1][0]


def _block_sum(items: Stored, start: Any, rounds: Any) -> Any:
    def add_round(index: Any, *strands: Any) -> list[Any]:
        first = start + (index + 1) * sums.STRANDS
        return [total + at(items, first + k) for k, total in enumerate(strands)]

    firsts = [at(items, start + k) for k in range(sums.STRANDS)]
    return sums.pairwise(sweep(rounds - 1, add_round, *firsts))


def pairwise(items: Stored) -> Any:
    """As `sums.pairwise`, with a loop over the blocks. Only the last has items beyond its strands."""
    if not _is_of(items, float) or items.size < sums.STRANDS:
        return in_turn(items)
    blocks: list[tuple[int, int]] = []
    pairs: list[tuple[int, int]] = []
    _blocks(0, items.size, blocks, pairs)
    last = [at(items, index) for index in range(items.size - items.size % sums.STRANDS, items.size)]
    if not pairs:
        return sums.in_turn([_block_sum(items, 0, items.size // sums.STRANDS), *last])
    starts, lengths = np.transpose(blocks)
    columns = memory.stored(starts), memory.stored(lengths // sums.STRANDS)
    totals = memory.computed((len(blocks),), functools.partial(_block_sum, items), *columns)
    memory.put(totals.buffer, len(blocks) - 1, sums.in_turn([at(totals, len(blocks) - 1), *last]))
    _for_each_pair(np.array(pairs), lambda a, b: memory.put(totals.buffer, a, at(totals, a) + at(totals, b)))
    return at(totals, 0)


def _for_each_pair(pairs: np.ndarray, body: Callable[[Any, Any], None]) -> None:
    firsts, seconds = (memory.stored(column) for column in pairs.T.copy())
    sweep(len(pairs), lambda index: body(*[numbers.cast(at(each, index), int) for each in (firsts, seconds)]))


def place_of_best(better: Callable[[Any, Any], Any], items: Stored) -> Any:
    """The first. A sum shows at less cost than a test of each whether there may be a NaN."""

    def compare(index: Any, best: Any, place: Any, total: Any) -> list[Any]:
        item = at(items, index)
        wins = better(item, best)
        return [choose(wins, item, best), choose(wins, index, place), total + item if _is_of(items, float) else total]

    _, place, total = sweep(items.size, compare, at(items, 0), 0, 0.0)
    if _is_of(items, float):
        with numbers.only_where(total != total):
            _check_ordered(items)
    return numbers.known_below(place, items.size)


def _check_ordered(items: Stored) -> None:
    each_place([items], lambda addresses: check_sortable(memory.read(items.buffer, addresses[0])))


def _network(size: int) -> np.ndarray:
    """Pairs of places, such that putting each in order sorts any numbers: Batcher's odd-even merge sort."""
    found, run = [np.empty((0, 2), int)], 1
    while run < size:
        distance = run
        while distance:
            low = np.arange(distance % run, size - distance)
            is_lower = (low - distance % run) % (2 * distance) < distance
            low = low[is_lower & (low // (2 * run) == (low + distance) // (2 * run))]
            found.append(np.column_stack([low, low + distance]))
            distance //= 2
        run *= 2
    return np.concatenate(found)


def in_order(items: Stored, reverse: bool = False) -> Stored:
    """A sorted copy. All lanes compare the same places, so each comparison is a vector instruction."""
    _check_ordered(items)
    made = memory.copy_of(items)
    memory.prepare(made.buffer, frozenset())

    def exchange(low: Any, high: Any) -> None:
        a, b = memory.get(made.buffer, low), memory.get(made.buffer, high)
        swaps = a < b if reverse else b < a
        memory.put(made.buffer, low, choose(swaps, b, a))
        memory.put(made.buffer, high, choose(swaps, a, b))

    if items.size > 1:
        _for_each_pair(_network(items.size), exchange)
    return made


def running_sums(items: Stored) -> Stored:
    first = sums.summable(at(items, 0))
    made = memory.allocate(np.ndarray, items.shape, types_of(first))

    def add(index: Any, total: Any) -> list[Any]:
        total = total + sums.summable(at(items, index + 1))
        memory.put(made.buffer, index + 1, total)
        return [total]

    memory.put(made.buffer, 0, first)
    sweep(items.size - 1, add, first)
    return made
