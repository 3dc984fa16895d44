"""Iteration, and the builtins that work on sequences."""

import copy
import functools
import gc
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import numbers, values
from mcdist.problems.simulator.compiler.bounds import Bounds
from mcdist.problems.simulator.compiler.code import Unsupported, current
from mcdist.problems.simulator.compiler.items import get, item, mask_for_writing, set_item
from mcdist.problems.simulator.compiler.numbers import both, either, negate
from mcdist.problems.simulator.compiler.values import NOTHING, Picked, apply, equal, own, select, truth, varies


@dataclass
class Span:
    """A range whose ends vary."""

    start: Any
    step: int
    length: Any


@dataclass
class Generator:
    """`run(consume, unrolled)` calls `consume` on each value, which returns whether it has had enough."""

    run: Callable[[Callable[[Any], Any], bool], Any]


class Iterator:
    """What Python reads once, and only when it must. `start()` gives a list or a Generator, made from `inputs`.

    A loop gets a generator's items all at once, which is right only while what that reads, `frozen`, stays the same.
    """

    def __init__(self, start: Callable[[], Any], inputs: tuple[Any, ...] = (), frozen: tuple[Any, ...] = ()) -> None:
        self.start, self.inputs, self.frozen, self.was_read = start, inputs, frozen, own([False])

    def read(self) -> Any:
        numbers.fail_if(self.was_read[0], "reads an iterator a second time (make a list of it)")
        set_item(self.was_read, 0, True)
        return self.start()

    def __iter__(self) -> Any:
        return iter(elements(self))


def _readable(value: Any, within: tuple[Any, ...] = ()) -> list[Any]:
    """All that can be read through a value, and that traced code could change."""
    if isinstance(value, Iterator | Cursor):
        parts = value.inputs
    elif isinstance(value, FunctionType) and value not in within:
        parts, within = tuple(gc.get_referents(*value.__closure__ or ())), (*within, value)
    elif isinstance(value, Picked):
        parts = value.index, *value.options
    elif isinstance(value, tuple) or (values.is_sequence(value) and id(values.root_of(value)) in current().owned):
        parts = value
    else:
        return [] if values.is_sequence(value) else [value]
    return [found for part in parts for found in _readable(part, within)]


class Reading(list[Any]):
    """What `zip` and its like give. A loop reads it anew in each round, as it may have written to what lies ahead."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        self.function, self.keywords = function, keywords
        self.arguments = [gathered(each) if isinstance(each, Iterator) else each for each in arguments]
        super().__init__(self.anew())

    def anew(self) -> list[Any]:
        columns = [each if numbers.kind_of(each) else elements(each) for each in self.arguments]
        return list(self.function(*columns, **self.keywords))


class Cursor(values.LoopState):
    """Where a `for` loop has got to. All its lanes keep in step."""

    def __init__(self, items: Any) -> None:
        self.inputs, self.frozen = (items,), items.frozen if isinstance(items, Iterator) else ()
        self.at_first = _readable(self.frozen)
        items = gathered(items)
        self.items = items if isinstance(items, Span | Picked | range | list | np.ndarray) else elements(items)
        self.position = own([0])

    def restarted(self) -> "Cursor":
        other = copy.copy(self)
        other.position = own([0])
        return other

    @property
    def length(self) -> Any:
        return self.items.length if isinstance(self.items, Span) else length_of(self.items)

    def has_more(self) -> Any:
        return self.position[0] < self.length

    def advance(self) -> tuple[Any, Any]:
        if not all(map(values.same, _readable(self.frozen), self.at_first)):
            numbers.fail_if(True, "changes what an iterator is reading (make a list of it first)")
        position, more = self.position[0], self.has_more()
        if more is False:
            return NOTHING, False
        position = numbers.narrowed(position, Bounds(0, max(numbers.bounds_of(self.length).high - 1, 0)))
        self.position[0] = position + 1
        if isinstance(self.items, Span | range):
            return self.items.start + position * self.items.step, more
        with numbers.only_where(more):
            return item(self.items.anew() if isinstance(self.items, Reading) else self.items, position), more

    def finish(self) -> None:
        self.items, self.position = [], [0]


def length_of(items: Any) -> Any:
    return apply(len, items) if isinstance(items, Picked) else len(items)


def _may_be_an_iterator(items: Any) -> bool:
    if isinstance(items, Picked) and not values.is_table(items.options):
        return any(map(_may_be_an_iterator, items.options))
    return isinstance(items, Iterator)


def gathered(items: Any) -> Any:
    """A sequence, or a pick among several of different lengths."""
    if isinstance(items, Picked) and _may_be_an_iterator(items):
        items = values.each_case(gathered, items)
    items = items.read() if isinstance(items, Iterator) else items
    if isinstance(items, Generator):
        box = own([()])
        items.run(lambda value: set_item(box, 0, apply(lambda found: (*found, value), box[0])), True)
        items = box[0]
    return values.settle(items) if isinstance(items, Picked) else items


def elements(items: Any) -> list[Any]:
    items = gathered(items)
    if isinstance(items, Reading):
        return items.anew()
    if isinstance(items, Picked) and (length := values.common_length(items.options)):
        return [items.column(place) for place in range(length)]
    if isinstance(items, Span | Picked):
        raise Unsupported("makes a sequence whose length varies")
    if hasattr(items, "__next__"):
        raise Unsupported("reads from an iterator that was made elsewhere")
    return list(items)


def grow(method: Callable[..., Any], items: list[Any], *arguments: Any) -> Any:
    """A method that changes a list as a whole."""
    if mask_for_writing(items) is not True:
        raise Unsupported("changes the length of a list in some episodes only")
    return method(items, *arguments)


def fold(combine: Callable[[Any, Any], Any], items: Any, total: Any, enough: Callable[[Any], Any] | None = None) -> Any:
    if isinstance(items, Picked):
        return apply(lambda each: fold(combine, each, total), items)
    items = items.read() if isinstance(items, Iterator) else items
    if not isinstance(items, Generator):
        return functools.reduce(combine, elements(items), total)
    box = own([total])

    def consume(value: Any) -> Any:
        set_item(box, 0, combine(box[0], value))
        return enough and enough(box[0])

    items.run(consume, False)
    return box[0]


def less(a: Any, b: Any) -> Any:
    if not (isinstance(a, tuple) and isinstance(b, tuple)):
        return a < b
    result = len(a) < len(b)
    for x, y in reversed(list(zip(a, b, strict=False))):
        result = select(equal(x, y), result, less(x, y))
    return result


def _extreme(better: Callable[[Any, Any], Any], *arguments: Any, key: Any = None, default: Any = NOTHING) -> Any:
    """min or max: the first of the best."""

    def combine(best: Any, value: Any) -> Any:
        known, score = best[0], value if key is None else key(value)
        wins = True if best[1] is NOTHING else either(negate(known), apply(better, score, best[1]))
        return select(wins, (True, score, value), best)

    known, _, best = fold(combine, arguments[0] if len(arguments) == 1 else arguments, (False, NOTHING, NOTHING))
    numbers.fail_unless(either(known, default is not NOTHING), "takes the extreme of nothing")
    return select(known, best, default)


smallest = functools.partial(_extreme, less)
largest = functools.partial(_extreme, lambda a, b: less(b, a))


def sort(items: Any, key: Any = None, reverse: bool = False) -> list[Any]:
    pairs = [(value if key is None else key(value), value) for value in elements(items)]
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            left, right = pairs[i - 1], pairs[i]
            swap = less(left[0], right[0]) if reverse else less(right[0], left[0])
            pairs[i - 1], pairs[i] = select(swap, right, left), select(swap, left, right)
    return [value for _, value in pairs]


def _range(*ends: Any) -> Span | range:
    if not varies(ends):
        return range(*ends)
    ends = tuple(map(values.native, ends))
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if numbers.widest(start, stop) is float:
        raise Unsupported("makes a range from a number that is sometimes a float", "Write int() around it.")
    return Span(start, operator.index(step), stop - start if step == 1 else -((start - stop) // step))


def _converted(kind: type, items: Any = ()) -> Any:
    items = gathered(items)
    return apply(lambda each: own(kind(each)), items) if isinstance(items, Picked) else own(kind(elements(items)))


def _reading(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Iterator:
    frozen = tuple(each.frozen for each in arguments if isinstance(each, Iterator))
    return Iterator(lambda: Reading(function, *arguments, **keywords), arguments, frozen)


def _iterated(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Iterator:
    items = list(function(*map(gathered, arguments), **keywords))
    return Iterator(lambda: items)


def _index(items: Any, value: Any) -> Any:
    numbers.fail_unless(values.contains(items, value), "looks for an item that is not there")
    return largest(range(len(items)), key=lambda place: apply(equal, items[place], value))


def _any(items: Any) -> Any:
    return fold(lambda found, value: either(found, truth(value)), items, False, enough=truth)


def _all(items: Any) -> Any:
    return fold(lambda holds, value: both(holds, truth(value)), items, True, enough=negate)


_ITERATORS = (itertools.product, itertools.combinations, itertools.permutations)
_READERS = (zip, enumerate, reversed, itertools.pairwise, itertools.chain)

# These are called on constants too, since they take generators, or pass their arguments' parts on as they are.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    tuple: functools.partial(_converted, tuple),
    list: functools.partial(_converted, list),
    len: length_of,
    range: _range,
    **{function: functools.partial(_reading, function) for function in _READERS},
    functools.reduce: lambda function, items, *start: functools.reduce(function, elements(items), *start),
    any: _any,
    all: _all,
    min: smallest,
    max: largest,
    sorted: lambda items, **how: own(sort(items, **how)),
    dict.get: get,
    list.extend: lambda items, more: grow(list.extend, items, elements(more)),
    list.sort: lambda items, **how: grow(list.__setitem__, items, slice(None), sort(items, **how)),
    list.copy: lambda items: own(items.copy()),
    **{method: functools.partial(grow, method) for method in (list.append, list.pop, list.insert, list.reverse)},
    **dict.fromkeys((tuple.count, list.count), lambda items, value: sum(truth(apply(equal, x, value)) for x in items)),
    **dict.fromkeys((tuple.index, list.index), _index),
    **{function: functools.partial(_iterated, function) for function in _ITERATORS},
    **{function: function for function in (dict, dict.keys, dict.values, dict.items, slice, functools.partial)},
}
