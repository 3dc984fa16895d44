"""Iteration, and the builtins that work on sequences."""

import contextlib
import copy
import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import both, either, negate
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.code import MAX_ITEMS, Dead, Unsupported, current
from mcdist.compiler.containers import loops, mappings, values
from mcdist.compiler.containers.comparing import contains, equal_items, ordered, truth
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.items import get, item, set_item
from mcdist.compiler.containers.values import NOTHING, Picked, apply, select, varies
from mcdist.compiler.known import (
    COMPARISONS,
    Instance,
    Private,
    StandIn,
    is_a,
    is_record,
    is_sequence,
    overrides,
    unknown_type,
)
from mcdist.compiler.storage import memory, queues
from mcdist.compiler.storage.aliases import contents, is_owned, mask_for_writing, own, parts_of, references, snapshot
from mcdist.compiler.storage.stored import Stored, is_stored


def box(value: Any) -> Private:
    """A variable of the compiler's own, which branches and loops keep up as they do the user's lists."""
    made: Private = own(Private([value]))
    return made


@dataclass(eq=False)
class Span(StandIn):
    """A range whose ends vary."""

    start: Any
    step: int
    length: Any


@dataclass(eq=False)
class Distinct(StandIn):
    """The set of these numbers, which can only be counted."""

    items: list[Any]

    def count(self) -> Any:
        repeats = [[equal_items(new, old) for old in self.items[:place]] for place, new in enumerate(self.items)]
        return sum(negate(functools.reduce(either, flags, False)) for flags in repeats)

    def refusal(self) -> Unsupported:
        return Unsupported("uses a set of numbers that vary for more than its len()", "Use `in` on the list itself.")


@dataclass(eq=False)
class Generator(StandIn):
    """`run(consume, unrolled)` calls `consume` on each value, which returns whether it has had enough."""

    run: Callable[[Callable[[Any], Any], bool], Any]


class Iterator(StandIn):
    """What Python reads once, and only when it must. `start()` gives a list or a Generator, made from `inputs`.

    A loop gets a generator's items all at once, which is right only while what that reads, `frozen`, stays the same.
    """

    def __init__(self, start: Callable[[], Any], inputs: tuple[Any, ...] = (), frozen: tuple[Any, ...] = ()) -> None:
        self.start, self.inputs, self.frozen, self.was_read = start, inputs, frozen, box(False)

    def held(self) -> tuple[Any, ...]:
        return self.inputs

    def read(self) -> Any:
        numbers.fail_if(self.was_read[0], "reads an iterator a second time (make a list of it)")
        set_item(self.was_read, 0, True)
        return self.start()


def _readable(value: Any, within: tuple[int, ...] = ()) -> list[Any]:
    """All that can be read through a value, and that traced code could change."""
    if id(value) in within or (is_a(value, list, np.ndarray, dict) and not is_owned(value)):
        return []
    if isinstance(value, Stored):
        return [value.buffer.version]
    parts = tuple(value.flat) if is_a(value, np.ndarray) else parts_of(value)
    if isinstance(value, Picked):
        parts = value.index, *parts
    return [found for part in parts for found in _readable(part, (*within, id(value)))] if parts else [value]


def _items_of(containers: list[Any]) -> list[tuple[Any, tuple[Any, ...]]]:
    users = [each for each in containers if is_owned(each) and type(each) is not Private]
    return [(each, contents(each)) for each in users]


def _gathered_early(items: Any) -> Any:
    """For one who would read an iterator bit by bit, and so see what it has written only so far."""
    if not _may_be_an_iterator(items):
        return items
    seen = _items_of([container for container, _ in current().owned.values()])
    found = gathered(items, lambda value: seen.extend(_items_of(references(value))))
    for container, old in seen:
        new = contents(container)
        if len(old) != len(new) or not all(map(values.same, old, new)):
            raise Unsupported(
                "loops over a generator that writes to a list, an array or a dict (make a list of it first)"
            )
    return found


class LazyItems(StandIn):
    """What `zip` and its like give. A loop reads it anew in each round, as it may have written to what lies ahead."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        self.function, self.keywords = function, keywords
        self.arguments = [_gathered_early(each) for each in arguments]
        self.length = len(self._read())

    def _read(self) -> list[Any]:
        columns = [each if numbers.kind_of(each) else elements(each) for each in self.arguments]
        return list(self.function(*columns, **self.keywords))

    def anew(self) -> list[Any]:
        found = self._read()
        if len(found) != self.length:
            raise Unsupported("changes the length of a list that an iterator is reading")
        return found


class View(LazyItems):
    """The keys, values or items of a dict that may be written to. It can be read any number of times."""

    def __init__(self, method: Callable[[Any], Any], mapping: dict[Any, Any]) -> None:
        self.method, self.mapping = method, mapping
        super().__init__(method)

    def held(self) -> tuple[Any, ...]:
        return (self.mapping,)

    def _read(self) -> list[Any]:
        return list(self.method(mappings.whole(self.mapping)))


def _view(method: Callable[[Any], Any], mapping: Any) -> Any:
    return View(method, mapping) if is_owned(mapping) else getattr(mapping, method.__name__)()


class IndexedItems(LazyItems):
    """`zip`, `enumerate` or `reversed` of what is in memory. A loop reads only the items of its round."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> None:
        self.function, self.keywords, self.arguments = function, keywords, arguments
        self.columns = arguments if function is zip else arguments[:1]
        lengths = [each.length if isinstance(each, IndexedItems) else length_of(each) for each in self.columns]
        function(*[()] * len(lengths), *arguments[len(lengths) :], **keywords)  # which checks the other arguments
        if keywords.get("strict"):
            is_even = functools.reduce(both, [length == lengths[0] for length in lengths])
            numbers.fail_unless(is_even, "zips sequences of different lengths")
        self.length = smallest(lengths)

    def at(self, position: Any) -> Any:
        if self.function is reversed:
            position = self.length - 1 - position
        row = tuple(_at(column, position) for column in self.columns)
        if self.function is enumerate:
            return position + [*self.arguments[1:], *self.keywords.values(), 0][0], row[0]
        return row if self.function is zip else row[0]

    def _read(self) -> list[Any]:
        if varies(self.length) or self.length > MAX_ITEMS:
            raise Unsupported(
                "makes a list from a deque, or from zip or enumerate of very long arrays", "Write a loop over it."
            )
        return [self.at(position) for position in range(self.length)]


def _at(items: Any, position: Any) -> Any:
    if isinstance(items, IndexedItems):
        return items.at(position)
    if isinstance(items, Span | range):
        return items.start + position * items.step
    return item(items.anew() if isinstance(items, LazyItems) else items, position)


def _start_reading(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LazyItems:
    given = [_gathered_early(each) for each in arguments]
    columns = given if function is zip else given[:1]
    can_walk = all(isinstance(each, IndexedItems | Span) or _can_be_indexed(each) for each in columns)
    if function in (zip, enumerate, reversed) and can_walk and any(map(_needs_a_walk, columns)):
        return IndexedItems(function, given, keywords)
    return LazyItems(function, *given, **keywords)


def _needs_a_walk(items: Any) -> bool:
    """Whether it is in memory, or its length varies."""
    has_lengths = isinstance(items, Picked) and values.common_length(items.options) is None
    return has_lengths or isinstance(items, IndexedItems | Span) or values.may_be_stored(items)


class Cursor(values.LoopState):
    """Where a `for` loop has got to. All its lanes keep in step."""

    def __init__(self, items: Any) -> None:
        self.inputs, self.frozen = (items,), _frozen(items)
        self.at_first = _readable(self.frozen)
        self.items = _gathered_early(_view(dict.keys, items) if type(items) is dict else items)
        if not (isinstance(self.items, Span | Picked | LazyItems | Stored | range) or is_sequence(self.items)):
            self.items = elements(self.items)
        if isinstance(self.items, Picked) and not all(map(_can_be_indexed, self.items.held())):
            self.items = apply(lambda case: tuple(elements(case)), self.items)
        self.position = box(0)
        self.is_within = False  # whether every lane that comes is known to have another round

    def held(self) -> tuple[Any, ...]:
        """An iterator's inputs, and whatever it has given of them or made from them."""
        is_gathered = self.items is not self.inputs[0] and not isinstance(self.items, LazyItems)
        return (*self.inputs, *parts_of(self.items)) if is_gathered else self.inputs

    def restarted(self) -> "Cursor":
        other = copy.copy(self)
        other.position = box(0)
        return other

    @property
    def length(self) -> Any:
        if isinstance(self.items, LazyItems) and not isinstance(self.items, IndexedItems):
            return len(self.items.anew())
        return self.items.length if isinstance(self.items, Span | IndexedItems) else length_of(self.items)

    @property
    def reads_names(self) -> bool:
        """Whether its items hold texts or records, which a loop that is not unrolled would have to pick among."""
        if isinstance(self.items, IndexedItems) or not (
            isinstance(self.items, LazyItems) or is_a(self.items, tuple, list)
        ):
            return False
        return any(map(_holds_names, elements(self.items)[:1]))

    def has_more(self) -> Any:
        return self.position[0] < self.length

    def advance(self) -> tuple[Any, Any]:
        now = _readable(self.frozen)
        if len(now) != len(self.at_first) or not all(map(values.same, now, self.at_first)):
            numbers.fail_if(True, "changes what an iterator is reading (make a list of it first)")
        position, length = self.position[0], self.length
        more = self.is_within or position < length
        if more is False:
            return NOTHING, False
        position = numbers.narrowed(position, Bounds(0, max(numbers.bounds_of(length).high - 1, 0)))
        self.position[0] = position + 1
        if isinstance(self.items, Span | range):
            return _at(self.items, position), more
        with numbers.only_where(more), contextlib.suppress(Dead):
            return _at(self.items, position), more
        return NOTHING, False  # no lane can have an item

    def finish(self) -> None:
        self.items, self.position, self.is_within = [], Private([0]), False


def _holds_names(value: Any) -> bool:
    return any(map(_holds_names, value)) if is_a(value, tuple) else isinstance(value, str) or is_record(value)


def _frozen(items: Any) -> tuple[Any, ...]:
    if isinstance(items, Picked):
        return tuple(map(_frozen, items.held()))
    if is_stored(items, deque):
        return (items,)
    return items.frozen if isinstance(items, Iterator) else ()


def _can_be_indexed(items: Any) -> bool:
    if isinstance(items, Picked):
        return all(map(_can_be_indexed, items.held()))
    return is_sequence(items) or type(items) in (str, range, Stored)


def length_of(items: Any) -> Any:
    if isinstance(items, Span):
        return select(items.length > 0, items.length, 0)
    if is_stored(items, deque):
        return queues.length(items)
    if isinstance(items, Distinct):
        return items.count()
    if isinstance(items, View):
        return len(items.anew())
    if isinstance(items, Instance):
        raise unknown_type(items)
    if not isinstance(items, Picked):
        return len(mappings.whole(items))
    length = values.common_length(items.options)
    return values.each_case(length_of, items) if length is None else length


def _may_be_an_iterator(items: Any) -> bool:
    return any(map(_may_be_an_iterator, items.held())) if isinstance(items, Picked) else isinstance(items, Iterator)


def gathered(items: Any, at_each_yield: Callable[[Any], None] = lambda value: None) -> Any:
    """With what an iterator gives in its place."""
    if isinstance(items, Picked) and _may_be_an_iterator(items):
        return values.each_case(_gathered_case, items)
    items = items.read() if isinstance(items, Iterator) else items
    if isinstance(items, Generator):
        found = box(())

        def consume(value: Any) -> None:
            set_item(found, 0, apply(lambda earlier: (*earlier, value), found[0]))
            at_each_yield(value)

        items.run(consume, True)
        return values.settle(found[0])
    return items


def _gathered_case(items: Any) -> Any:
    found = gathered(items)
    if isinstance(found, LazyItems):  # which a pick cannot read anew
        return snapshot(found.anew(), found.arguments)
    return found


def listed(items: Any) -> Any:
    """A sequence, or a pick among several, for one who reads all of it at once."""
    items = gathered(items)
    return tuple(items.anew()) if isinstance(items, LazyItems) else items


def elements(items: Any) -> list[Any]:
    items = listed(items)
    if isinstance(items, Picked) and values.common_length(items.options) is None:
        items = values.settle(items)
    if is_stored(items, np.ndarray) and len(items.shape) > 1:
        return [item(items, row) for row in range(len(items))]
    items = values.apart(items)
    if isinstance(items, Picked) and (length := values.common_length(items.options)) is not None:
        return [items.column(place) for place in range(length)]
    if isinstance(items, Instance):
        raise unknown_type(items)
    if isinstance(items, StandIn):
        current().promote(values.options(items))
        raise Unsupported("makes a sequence whose length varies", "Write a loop, or a comprehension in brackets.")
    if hasattr(items, "__next__"):
        raise Unsupported("reads from an iterator that was made elsewhere")
    return list(mappings.whole(items))


def grow(method: Callable[..., Any], items: list[Any], *arguments: Any) -> Any:
    """A method that changes a list's length."""
    if mask_for_writing(items) is not True:
        current().promote([items])
        raise Unsupported(
            "changes the length of a list in some episodes only, where its origin is not known",
            "Make the list with [] or list().",
        )
    return method(items, *arguments)


def fold(combine: Callable[[Any, Any], Any], items: Any, total: Any, enough: Callable[[Any], Any] | None = None) -> Any:
    if isinstance(items, Picked):
        return apply(lambda each: fold(combine, each, total, enough), items)
    items = items.read() if isinstance(items, Iterator) else items
    if isinstance(items, IndexedItems | Span) or (isinstance(items, Stored) and memory.is_long(items)):
        return _fold_in_a_loop(combine, items, total)
    if not isinstance(items, Generator):
        return functools.reduce(combine, elements(items), total)
    so_far = box(total)

    def consume(value: Any) -> Any:
        set_item(so_far, 0, combine(so_far[0], value))
        return enough and enough(so_far[0])

    items.run(consume, False)
    return so_far[0]


def _fold_in_a_loop(combine: Callable[[Any, Any], Any], items: Stored | IndexedItems | Span, total: Any) -> Any:
    """The first item is taken before the loop, as it may give the total another type."""
    code, lanes = current(), current().mask
    length = items.length if isinstance(items, IndexedItems) else length_of(items)

    def take(position: Any, so_far: Any) -> tuple[Any, Any]:
        code.mask, has_one = lanes, True if varies(position) and not varies(length) else position < length
        position = numbers.narrowed(position, Bounds(0, max(numbers.bounds_of(length).high - 1, 0)))
        with numbers.only_where(has_one), contextlib.suppress(Dead):
            so_far = select(has_one, values.attempt(lambda: combine(so_far, _at(items, position))), so_far)
        return position + 1, so_far

    return loops.roll(take(0, total), lambda now: both(lanes, now[0] < length), lambda now: take(*now))[1]


def _extreme(better: Callable[[Any, Any], Any], *arguments: Any, key: Any = None, default: Any = NOTHING) -> Any:
    """min or max: the first of the best."""

    def combine(best: Any, value: Any) -> Any:
        known, score = best[0], value if key is None else key(value)
        wins = True if best[1] is NOTHING else either(negate(known), truth(ordered(better, score, best[1])))
        return select(wins, (True, score, value), best)

    known, _, best = fold(combine, arguments[0] if len(arguments) == 1 else arguments, (False, NOTHING, NOTHING))
    numbers.fail_unless(either(known, default is not NOTHING), "takes the extreme of nothing")
    return select(known, best, default)


smallest = functools.partial(_extreme, operator.lt)
largest = functools.partial(_extreme, operator.gt)


def check_sortable(value: Any) -> None:
    """Where the order is not total, the answer depends on the way of sorting."""
    if isinstance(value, Picked):
        apply(check_sortable, value)
    elif numbers.kind_of(value):
        numbers.fail_if(value != value, "orders numbers among which is NaN")
    elif is_sequence(value) and not overrides(type(value), tuple if is_a(value, tuple) else type(value), COMPARISONS):
        for part in value:
            check_sortable(part)
    elif isinstance(value, set | frozenset | tuple):
        raise unknown_type(value)


def sort(items: Any, key: Any = None, reverse: bool = False) -> list[Any]:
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


def _range(*ends: Any) -> Span | range:
    if not varies(ends):
        return range(*ends)
    ends = tuple(map(values.native, ends))
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if numbers.widest(start, stop) is float:
        raise Unsupported("makes a range from a number that is sometimes a float", "Write int() around it.")
    return Span(start, operator.index(step), stop - start if step == 1 else -((start - stop) // step))


def _converted(kind: type, items: Any = ()) -> Any:
    items = listed(items)
    if isinstance(items, Picked) and values.common_length(items.options) is None:
        return apply(lambda each: own(kind(elements(each))), items)
    return own(kind(elements(items)))


def _reading(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Iterator:
    frozen = tuple(map(_frozen, arguments))
    return Iterator(lambda: _start_reading(function, arguments, keywords), arguments, frozen)


def _iterated(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Iterator:
    items = tuple(function(*[each if numbers.kind_of(each) else elements(each) for each in arguments], **keywords))
    return Iterator(lambda: items, (items,))


def _index(items: Any, value: Any) -> Any:
    numbers.fail_unless(contains(items, value), "looks for an item that is not there")
    return largest(range(len(items)), key=lambda place: equal_items(items[place], value))


def _reduce(function: Callable[[Any, Any], Any], items: Any, *start: Any) -> Any:
    return functools.reduce(function, elements(_gathered_early(items)), *start)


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


def has(items: Any, value: Any) -> Any:
    """`value in items`, which reads an iterator no further than it must."""
    if isinstance(items, Iterator):
        return fold(lambda found, each: either(found, equal_items(each, value)), items, False, enough=truth)
    return apply(contains, listed(items), value)


def _next(items: Any, default: Any = NOTHING, /) -> Any:
    """It counts as a reading of the whole iterator, so only the first item can be had."""

    def keep_first(first: Any, value: Any) -> Any:
        return select(first[0], first, (True, value))

    if not isinstance(items, Iterator):
        raise unknown_type(items)
    is_found, first = fold(keep_first, items, (False, NOTHING), enough=lambda first: first[0])
    numbers.fail_unless(either(is_found, default is not NOTHING), "takes the next item of nothing")
    if is_found is False and default is NOTHING:
        raise Dead
    return select(is_found, first, default)


def _remove(items: list[Any], value: Any, /) -> None:
    place = _index(items, value)
    if varies(place):
        current().promote([items])
    grow(list.pop, items, place)


def _pop(items: list[Any], *place: Any) -> Any:
    if varies(place):
        current().promote([items])
    return grow(list.pop, items, *place)


def _insert(items: list[Any], place: Any, value: Any, /) -> None:
    if varies(place):
        current().promote([items])
    grow(list.insert, items, place, value)


def _rearrange(items: list[Any], order: list[Any]) -> None:
    for place, value in enumerate(order):
        set_item(items, place, value)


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
    functools.reduce: _reduce,
    any: _any,
    all: _all,
    min: smallest,
    max: largest,
    sorted: lambda items, **how: own(sort(items, **how)),
    dict: _dict,
    dict.get: get,
    dict.copy: _dict,
    dict.update: _update,
    **{method: functools.partial(_view, method) for method in (dict.keys, dict.values, dict.items)},
    list.extend: lambda items, more: grow(list.extend, items, elements(more)),
    list.sort: lambda items, **how: _rearrange(items, sort(items, **how)),
    list.reverse: lambda items: _rearrange(items, elements(items)[::-1]),
    list.copy: lambda items: own(items.copy()),
    list.append: functools.partial(grow, list.append),
    list.clear: functools.partial(grow, list.clear),
    list.pop: _pop,
    list.insert: _insert,
    list.remove: _remove,
    next: _next,
    **dict.fromkeys((tuple.count, list.count), lambda items, value: sum(equal_items(x, value) for x in items)),
    **dict.fromkeys((tuple.index, list.index), _index),
    **{function: functools.partial(_iterated, function) for function in _ITERATORS},
    **{function: function for function in (slice, functools.partial)},
}
