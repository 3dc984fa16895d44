"""What can be looped over: ranges, generators, `zip` and its like, and how their items are read."""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import both, either, negate
from mcdist.compiler.code import MAX_ITEMS, Unsupported, current
from mcdist.compiler.containers import appending, mappings, values
from mcdist.compiler.containers.comparing import equal_items
from mcdist.compiler.containers.items import item, set_item
from mcdist.compiler.containers.values import Picked, select, varies
from mcdist.compiler.known import Instance, PrivateList, StandIn, is_sequence, unknown_type
from mcdist.compiler.storage import queues
from mcdist.compiler.storage.aliases import contents, is_owned, own, references, snapshot
from mcdist.compiler.storage.stored import Stored, is_stored


def box(value: Any) -> PrivateList:
    """A variable of the compiler's own, which branches and loops keep up as they do the user's lists."""
    made: PrivateList = own(PrivateList([value]))
    return made


@dataclass(eq=False)
class VaryingRange(StandIn):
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
class TracedGenerator(StandIn):
    """`run(consume, unrolled)` calls `consume` on each value, which returns whether it has had enough."""

    run: Callable[[Callable[[Any], Any], bool], Any]


class TracedIterator(StandIn):
    """What Python reads once, and only when it must. `start()` gives a list or a TracedGenerator, made from `inputs`.

    A loop gets a generator's items all at once, which is right only while what that reads, `frozen`, stays the same.
    """

    def __init__(self, start: Callable[[], Any], inputs: tuple[Any, ...] = (), frozen: tuple[Any, ...] = ()) -> None:
        self.start, self.inputs, self.frozen = start, inputs, frozen
        self.was_read = box(False)

    def held(self) -> tuple[Any, ...]:
        return self.inputs

    def read(self) -> Any:
        numbers.fail_if(self.was_read[0], "reads an iterator a second time (make a list of it)")
        set_item(self.was_read, 0, True)
        return self.start()


class LazyItems(StandIn):
    """What `zip` and its like give. A loop reads it anew in each round, as it may have written to what lies ahead."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        self.function, self.keywords = function, keywords
        self.arguments = [gathered_early(each) for each in arguments]
        self.length = len(self._read())

    def _read(self) -> list[Any]:
        columns = [each if numbers.kind_of(each) else elements(each) for each in self.arguments]
        return list(self.function(*columns, **self.keywords))

    def anew(self) -> list[Any]:
        found = self._read()
        if len(found) != self.length:
            raise Unsupported("changes the length of a list that an iterator is reading")
        return found

    def present_length(self) -> Any:
        return len(self.anew())

    def at(self, position: Any) -> Any:
        return item(self.anew(), position)


class DictView(LazyItems):
    """The keys, values or items of a dict that may be written to. It can be read any number of times."""

    def __init__(self, method: Callable[[Any], Any], mapping: dict[Any, Any]) -> None:
        self.method, self.mapping = method, mapping
        super().__init__(method)

    def held(self) -> tuple[Any, ...]:
        return (self.mapping,)

    def _read(self) -> list[Any]:
        return list(self.method(mappings.whole(self.mapping)))


def dict_view(method: Callable[[Any], Any], mapping: Any) -> Any:
    """method(mapping), for dict.keys, dict.values or dict.items."""
    return DictView(method, mapping) if is_owned(mapping) else getattr(mapping, method.__name__)()


class IndexedItems(LazyItems):
    """`zip`, `enumerate` or `reversed` of what is in memory. A loop reads only the items of its round."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> None:
        self.function, self.keywords, self.arguments = function, keywords, arguments
        self.columns = arguments if function is zip else arguments[:1]
        lengths = [rounds_over(each) for each in self.columns]
        function(*[()] * len(lengths), *arguments[len(lengths) :], **keywords)  # which checks the other arguments
        if keywords.get("strict"):
            is_even = functools.reduce(both, [length == lengths[0] for length in lengths])
            numbers.fail_unless(is_even, "zips sequences of different lengths")
        self.length = functools.reduce(lambda least, length: select(length < least, length, least), lengths)

    def present_length(self) -> Any:
        return self.length

    def at(self, position: Any) -> Any:
        if self.function is reversed:
            position = self.length - 1 - position
        row = tuple(item_at(column, position) for column in self.columns)
        if self.function is enumerate:
            start = self.arguments[1] if len(self.arguments) > 1 else self.keywords.get("start", 0)
            return position + start, row[0]
        return row if self.function is zip else row[0]

    def _read(self) -> list[Any]:
        if varies(self.length) or self.length > MAX_ITEMS:
            raise Unsupported(
                "makes a list from a deque, or from zip or enumerate of very long arrays", "Write a loop over it."
            )
        return [self.at(position) for position in range(self.length)]


def reading(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> TracedIterator:
    """`zip` or its like, which reads its arguments only as it is read itself."""
    frozen = tuple(map(frozen_parts, arguments))
    return TracedIterator(lambda: _start_reading(function, arguments, keywords), arguments, frozen)


def _start_reading(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LazyItems:
    given = [gathered_early(each) for each in arguments]
    columns = given if function is zip else given[:1]
    can_walk = all(isinstance(each, IndexedItems | VaryingRange) or can_be_indexed(each) for each in columns)
    if function in (zip, enumerate, reversed) and can_walk and any(map(_needs_a_walk, columns)):
        return IndexedItems(function, given, keywords)
    return LazyItems(function, *given, **keywords)


def _needs_a_walk(items: Any) -> bool:
    """Whether it is in memory, or its length varies."""
    if isinstance(items, IndexedItems | VaryingRange):
        return True
    return values.has_several_lengths(items) or values.may_be_stored(items)


def can_be_indexed(items: Any) -> bool:
    return all(is_sequence(case) or type(case) in (str, range, Stored) for case in values.options(items))


def frozen_parts(items: Any) -> tuple[Any, ...]:
    """What must stay as it is while a loop goes over the items."""
    if isinstance(items, Picked):
        return tuple(map(frozen_parts, items.held()))
    if is_stored(items, deque):
        return (items,)
    return items.frozen if isinstance(items, TracedIterator) else ()


def item_at(items: Any, position: Any) -> Any:
    """What a loop over the items gets in that round."""
    if isinstance(items, VaryingRange | range):
        return items.start + position * items.step
    return items.at(position) if isinstance(items, LazyItems) else item(items, position)


def rounds_over(items: Any) -> Any:
    """How many a loop over the items has. `len` is more choosy, as it takes no iterator."""
    return items.present_length() if isinstance(items, LazyItems) else length_of(items)


def length_of(items: Any) -> Any:
    if isinstance(items, VaryingRange):
        return select(items.length > 0, items.length, 0)
    if is_stored(items, deque):
        return queues.length(items)
    if isinstance(items, Distinct):
        return items.count()
    if isinstance(items, DictView):
        return len(items.anew())
    if isinstance(items, Instance):
        raise unknown_type(items)
    if not isinstance(items, Picked):
        return len(mappings.whole(items))
    length = values.common_length(items.options)
    return values.each_case(length_of, items) if length is None else length


def _may_be_an_iterator(items: Any) -> bool:
    return any(isinstance(case, TracedIterator) for case in values.options(items))


def gathered(items: Any, at_each_yield: Callable[[Any], None] = lambda value: None) -> Any:
    """With what an iterator gives in its place."""
    if isinstance(items, Picked) and _may_be_an_iterator(items):
        return values.each_case(_gathered_case, items)
    items = items.read() if isinstance(items, TracedIterator) else items
    if isinstance(items, TracedGenerator):
        found = box(())

        def consume(value: Any) -> None:
            set_item(found, 0, appending.joined(found[0], (value,)))
            found[0] = appending.as_prefixes(found[0])
            at_each_yield(value)

        items.run(consume, True)
        return values.settle(found[0])
    return items


def _gathered_case(items: Any) -> Any:
    found = gathered(items)
    if isinstance(found, LazyItems):  # which a pick cannot read anew
        return snapshot(found.anew(), found.arguments)
    return found


def gathered_early(items: Any) -> Any:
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


def _items_of(containers: list[Any]) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each of them that the user's code could write to, with what it now holds."""
    users = [each for each in containers if is_owned(each) and type(each) is not PrivateList]
    return [(each, contents(each)) for each in users]


def listed(items: Any) -> Any:
    """A sequence, or a pick among several, for one who reads all of it at once."""
    items = gathered(items)
    return tuple(items.anew()) if isinstance(items, LazyItems) else items


def elements(items: Any) -> list[Any]:
    """All the items, whose number must be the same in every lane."""
    items = originals = listed(items)
    if values.has_several_lengths(items):
        items = values.settle(items)
    if is_stored(items, np.ndarray) and len(items.shape) > 1:
        return [item(items, row) for row in range(len(items))]
    items = values.apart(items)
    if isinstance(items, Picked) and (length := values.common_length(items.options)) is not None:
        return [items.column(place) for place in range(length)]
    if isinstance(items, Instance):
        raise unknown_type(items)
    if isinstance(items, StandIn):
        current().promote(values.options(originals))
        raise Unsupported("makes a sequence whose length varies", "Write a loop, or a comprehension in brackets.")
    if hasattr(items, "__next__"):
        raise Unsupported("reads from an iterator that was made elsewhere")
    return list(mappings.whole(items))
