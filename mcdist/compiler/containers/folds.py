"""What reads the items of anything in turn, and keeps one value: `min`, `any`, `in`, `next` and their like."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import both, either, negate
from mcdist.compiler.code import Unreachable, current
from mcdist.compiler.containers import loops, values
from mcdist.compiler.containers.comparing import contains, equal_items, ordered, truth
from mcdist.compiler.containers.items import set_item
from mcdist.compiler.containers.iterators import (
    IndexedItems,
    TracedGenerator,
    TracedIterator,
    VaryingRange,
    box,
    elements,
    item_at,
    listed,
    rounds_over,
)
from mcdist.compiler.containers.values import NOTHING, Picked, apply, select, varies
from mcdist.compiler.known import unknown_type
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.stored import Stored


def fold(combine: Callable[[Any, Any], Any], items: Any, total: Any, enough: Callable[[Any], Any] | None = None) -> Any:
    """functools.reduce. A generator is read no further in the lanes where enough(total) holds."""
    if isinstance(items, Picked):
        return apply(lambda each: fold(combine, each, total, enough), items)
    items = items.read() if isinstance(items, TracedIterator) else items
    if isinstance(items, IndexedItems | VaryingRange) or (isinstance(items, Stored) and memory.is_long(items)):
        return _fold_in_a_loop(combine, items, total)
    if not isinstance(items, TracedGenerator):
        return functools.reduce(combine, elements(items), total)
    so_far = box(total)

    def consume(value: Any) -> Any:
        set_item(so_far, 0, combine(so_far[0], value))
        return enough and enough(so_far[0])

    items.run(consume, False)
    return so_far[0]


def _fold_in_a_loop(combine: Callable[[Any, Any], Any], items: Stored | IndexedItems | VaryingRange, total: Any) -> Any:
    """The first item is taken before the loop, as it may give the total another type."""
    code, lanes = current(), current().mask
    length = rounds_over(items)

    def take(position: Any, so_far: Any) -> tuple[Any, Any]:
        code.mask = lanes
        is_known_within = varies(position) and not varies(length)  # as the loop's own test has shown
        has_one = is_known_within or position < length
        position = numbers.known_below(position, length)
        with numbers.only_where(has_one), contextlib.suppress(Unreachable):
            so_far = select(has_one, values.attempt(lambda: combine(so_far, item_at(items, position))), so_far)
        return position + 1, so_far

    return loops.roll(take(0, total), lambda now: both(lanes, now[0] < length), lambda now: take(*now))[1]


def extreme(better: Callable[[Any, Any], Any], *arguments: Any, key: Any = None, default: Any = NOTHING) -> Any:
    """`min` or `max`: the first of the best."""

    def combine(so_far: Any, value: Any) -> Any:
        is_found, best_score, _ = so_far
        score = value if key is None else key(value)
        wins = best_score is NOTHING or either(negate(is_found), truth(ordered(better, score, best_score)))
        return select(wins, (True, score, value), so_far)

    items = arguments[0] if len(arguments) == 1 else arguments
    is_found, _, best = fold(combine, items, (False, NOTHING, NOTHING))
    numbers.fail_unless(either(is_found, default is not NOTHING), "takes the extreme of nothing")
    return select(is_found, best, default)


smallest = functools.partial(extreme, operator.lt)
largest = functools.partial(extreme, operator.gt)


def any_of(items: Any) -> Any:
    return fold(lambda found, value: either(found, truth(value)), items, False, enough=truth)


def all_of(items: Any) -> Any:
    return fold(lambda holds, value: both(holds, truth(value)), items, True, enough=negate)


def has(items: Any, value: Any) -> Any:
    """`value in items`, which reads an iterator no further than it must."""
    if isinstance(items, TracedIterator):
        return fold(lambda found, each: either(found, equal_items(each, value)), items, False, enough=truth)
    return apply(contains, listed(items), value)


def first_of(items: Any, default: Any = NOTHING, /) -> Any:
    """It counts as a reading of the whole iterator, so only the first item can be had."""

    def keep_first(first: Any, value: Any) -> Any:
        return select(first[0], first, (True, value))

    if not isinstance(items, TracedIterator):
        raise unknown_type(items)
    is_found, first = fold(keep_first, items, (False, NOTHING), enough=lambda first: first[0])
    numbers.fail_unless(either(is_found, default is not NOTHING), "takes the next item of nothing")
    if is_found is False and default is NOTHING:
        raise Unreachable
    return select(is_found, first, default)
