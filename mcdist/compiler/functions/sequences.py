"""The builtins that make or sort sequences and dicts, and the methods of short tuples, lists and dicts."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.containers import mappings, values
from mcdist.compiler.containers.comparing import check_sortable, contains, equal_items, ordered, truth
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.folds import all_of, any_of, first_of, largest, smallest
from mcdist.compiler.containers.items import get, set_item
from mcdist.compiler.containers.iterators import (
    TracedIterator,
    VaryingRange,
    dict_view,
    elements,
    gathered_early,
    length_of,
    listed,
    reading,
)
from mcdist.compiler.containers.values import Picked, apply, select, varies
from mcdist.compiler.known import is_a
from mcdist.compiler.storage.aliases import mask_for_writing, own


def _resize(method: Callable[..., Any], items: list[Any], *arguments: Any) -> Any:
    """A method that changes a list's length."""
    if mask_for_writing(items) is not True:
        current().promote([items])
        raise Unsupported(
            "changes the length of a list in some episodes only, where its origin is not known",
            "Make the list with [] or list().",
        )
    return method(items, *arguments)


def sort(items: Any, key: Any = None, reverse: bool = False) -> list[Any]:
    """A sorted copy. Where the order varies, it is by insertion, which is stable, as Python's sort is."""
    pairs = [(value if key is None else key(value), value) for value in elements(items)]
    if not varies([score for score, _ in pairs]):
        return [value for _, value in sorted(pairs, key=lambda pair: constant(pair[0]), reverse=reverse)]
    for score, _ in pairs:
        check_sortable(score)
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            left, right = pairs[i - 1], pairs[i]
            swap = truth(ordered(operator.gt if reverse else operator.lt, right[0], left[0]))
            pairs[i - 1], pairs[i] = select(swap, right, left), select(swap, left, right)
    return [value for _, value in pairs]


def _range(*ends: Any) -> VaryingRange | range:
    if not varies(ends):
        return range(*ends)
    ends = tuple(map(values.native, ends))
    if len(ends) == 1:
        ends = 0, *ends
    start, stop, step = ends if len(ends) == 3 else (*ends, 1)
    if numbers.widest(start, stop) is float:
        raise Unsupported("makes a range from a number that is sometimes a float", "Write int() around it.")
    return VaryingRange(start, operator.index(step), stop - start if step == 1 else -((start - stop) // step))


def _converted(kind: type, items: Any = ()) -> Any:
    items = listed(items)
    if values.has_several_lengths(items):
        return apply(lambda each: own(kind(elements(each))), items)
    return own(kind(elements(items)))


def _combined(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> TracedIterator:
    """`itertools.product` or its like, which reads all its arguments at once."""
    items = tuple(function(*[each if numbers.kind_of(each) else elements(each) for each in arguments], **keywords))
    return TracedIterator(lambda: items, (items,))


def _index(items: Any, value: Any) -> Any:
    numbers.fail_unless(contains(items, value), "looks for an item that is not there")
    return largest(range(len(items)), key=lambda place: equal_items(items[place], value))


def _reduce(function: Callable[[Any, Any], Any], items: Any, *start: Any) -> Any:
    return functools.reduce(function, elements(gathered_early(items)), *start)


def _dict(given: Any = (), /, **named: Any) -> Any:
    if isinstance(given, Picked):
        return apply(lambda case: _dict(case, **named), given)
    pairs = mappings.whole(given) if is_a(given, dict) else [tuple(elements(pair)) for pair in elements(given)]
    return own(dict(pairs, **named))


def _update(mapping: Any, given: Any = (), /, **named: Any) -> None:
    def write(entries: dict[Any, Any]) -> None:
        for key, value in entries.items():
            set_item(mapping, key, value)

    apply(write, _dict(given, **named))


def _at_place(method: Callable[..., Any], items: list[Any], place: Any, *more: Any) -> Any:
    """list.pop or list.insert."""
    if varies(place):
        current().promote([items])
    return _resize(method, items, place, *more)


def _remove(items: list[Any], value: Any, /) -> None:
    _at_place(list.pop, items, _index(items, value))


def _rearrange(items: list[Any], order: list[Any]) -> None:
    for place, value in enumerate(order):
        set_item(items, place, value)


_COMBINERS = (itertools.product, itertools.combinations, itertools.permutations)
_READERS = (zip, enumerate, reversed, itertools.pairwise, itertools.chain)

# These are called on constants too, since they take generators, or pass their arguments' parts on as they are.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    tuple: functools.partial(_converted, tuple),
    list: functools.partial(_converted, list),
    len: length_of,
    range: _range,
    **{function: functools.partial(reading, function) for function in _READERS},
    functools.reduce: _reduce,
    any: any_of,
    all: all_of,
    min: smallest,
    max: largest,
    sorted: lambda items, **how: own(sort(items, **how)),
    dict: _dict,
    dict.get: get,
    dict.copy: _dict,
    dict.update: _update,
    **{method: functools.partial(dict_view, method) for method in (dict.keys, dict.values, dict.items)},
    list.extend: lambda items, more: _resize(list.extend, items, elements(more)),
    list.sort: lambda items, **how: _rearrange(items, sort(items, **how)),
    list.reverse: lambda items: _rearrange(items, elements(items)[::-1]),
    list.copy: lambda items: own(items.copy()),
    list.append: functools.partial(_resize, list.append),
    list.clear: functools.partial(_resize, list.clear),
    list.pop: lambda items, place=-1, /: _at_place(list.pop, items, place),
    list.insert: lambda items, place, value, /: _at_place(list.insert, items, place, value),
    list.remove: _remove,
    next: first_of,
    **dict.fromkeys((tuple.count, list.count), lambda items, value: sum(equal_items(x, value) for x in items)),
    **dict.fromkeys((tuple.index, list.index), _index),
    **{function: functools.partial(_combined, function) for function in _COMBINERS},
    **{function: function for function in (slice, functools.partial)},
}
