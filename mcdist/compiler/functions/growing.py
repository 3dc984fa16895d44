"""A list, a deque or a flat array whose length varies without a stated bound: the words of its items, in a ring.

To the rest of the compiler it is an object with two attributes, so that branches, loops and states carry it as any
other. Its class has the methods of Python's own, from `growing_methods.py`, which are built on the functions here.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import kind_of
from mcdist.compiler.code import Unreachable, Unsupported, current
from mcdist.compiler.containers import symbols
from mcdist.compiler.containers.comparing import check_sortable
from mcdist.compiler.containers.items import item
from mcdist.compiler.containers.iterators import IndexedItems, TracedIterator, length_of
from mcdist.compiler.containers.values import direct, each_case, options
from mcdist.compiler.growth import Growth
from mcdist.compiler.known import Growing, Instance, is_a, unknown_type
from mcdist.compiler.storage import memory, positions, queues
from mcdist.compiler.storage.aliases import own

CAPACITY = 1024  # items
_TOO_LONG = f"has a list of more than {CAPACITY:,} items whose length varies (keep a sum, or a deque with a maxlen)"


def is_growing(value: Any) -> bool:
    return isinstance(value, Instance) and issubclass(value.cls, Growing)


def may_be_growing(value: Any) -> bool:
    return any(map(is_growing, options(value)))


def make(cls: type[Growing], birthplace: Hashable, items: Iterable[Any] = ()) -> Instance:
    family = current().growth.family(birthplace)
    items = list(items)
    if len(items) > CAPACITY:
        raise Unsupported(_TOO_LONG)
    _widen(family, items)
    return _of_family(cls, family, items)


def _of_family(cls: type[Growing], family: str, items: list[Any]) -> Instance:
    form = current().growth.forms[family]
    words = [word for each in items for word in form.words(each)]
    ring = queues.make(words, CAPACITY * (form.width if form else 1))
    memory.prepare(ring.buffer, frozenset([float]))
    return Instance(cls, own({"ring": ring, "family": family}))


def unite(names: list[str]) -> str:
    """The one family that these are, or are from now on."""
    growth = current().growth
    if len(set(names)) > 1:
        growth.unite(names, functools.reduce(symbols.widened, [growth.forms[name] for name in names]))
    return names[0]


def family_of(items: Instance) -> str:
    return unite(options(items.fields["family"]))


def _form(items: Instance) -> Any:
    return current().growth.forms[family_of(items)]


def _widen(family: str, more: list[Any]) -> None:
    growth = current().growth
    form = functools.reduce(symbols.widened, map(symbols.form_of, more), growth.forms[family])
    if form != growth.forms[family]:
        growth.unite([family], form)


def _on_ring(function: Any, items: Instance, *arguments: Any) -> Any:
    return each_case(lambda ring: function(ring, *arguments), items.fields["ring"])


@direct
def like(items: Instance) -> Instance:
    """An empty one of the same family."""
    return _of_family(items.cls, family_of(items), [])


@direct
def new(cls: type[Growing]) -> Instance:
    """An empty one, whose birthplace is the user's operation that asks for it."""
    return make(cls, (current().site, cls.__name__))


@direct
def length(items: Instance) -> Any:
    form = _form(items)
    return _on_ring(queues.length, items) // form.width if form else 0


def _first_word(items: Instance, index: Any) -> Any:
    if not kind_of(index):
        raise TypeError("an index must be an integer")
    place = positions.position(index, length(items))
    if _form(items) is None:
        raise Unreachable
    return place * _form(items).width


@direct
def get(items: Instance, index: Any) -> Any:
    first, form = _first_word(items, index), _form(items)
    return form.traced(_on_ring(queues.item, items, first + offset) for offset in range(form.width))


@direct
def put(items: Instance, index: Any, value: Any) -> None:
    _widen(family_of(items), [value])
    first = _first_word(items, index)
    for offset, word in enumerate(_form(items).words(value)):
        _on_ring(queues.set_item, items, first + offset, word)


def _words_of_new(items: Instance, value: Any) -> list[Any]:
    _widen(family_of(items), [value])
    numbers.fail_if(length(items) >= CAPACITY, _TOO_LONG)
    words: list[Any] = _form(items).words(value)
    return words


@direct
def append(items: Instance, value: Any, /) -> None:
    for word in _words_of_new(items, value):
        _on_ring(queues.METHODS["append"], items, word)


@direct
def append_left(items: Instance, value: Any, /) -> None:
    for word in reversed(_words_of_new(items, value)):
        _on_ring(queues.METHODS["appendleft"], items, word)


def _take(items: Instance, index: int, method: str) -> Any:
    """Remove the item at one end, by that method of the ring's, and give it."""
    taken = get(items, index)
    for _ in range(_form(items).width):
        _on_ring(queues.METHODS[method], items)
    return taken


@direct
def take_first(items: Instance) -> Any:
    return _take(items, 0, "popleft")


@direct
def take_last(items: Instance) -> Any:
    return _take(items, -1, "pop")


@direct
def clear(items: Instance) -> None:
    _on_ring(queues.METHODS["clear"], items)


@direct
def zero(items: Instance) -> Any:
    """Of the type that its numbers have."""
    form = _form(items)
    return numbers.labelled(0, form.types) if isinstance(form, symbols.Scalar) and form.types else 0.0


@direct
def as_entry(value: Any, zero: Any) -> Any:
    """As an array holds it, whose numbers have the type of `zero`."""
    if not kind_of(value):
        raise Unsupported("makes an array from a list of tuples or texts whose length varies", "Write a loop over it.")
    return numbers.labelled(value, numbers.types_of(zero))


@direct
def sortable(value: Any) -> Any:
    check_sortable(value)
    return value


@direct
def require(is_compiled: Any, *operands: Any) -> None:
    """Refuse any other use of the operand whose length varies."""
    if is_compiled is not True:
        raise unknown_type(next(filter(is_growing, operands), operands[0]))


def real(items: Any, growth: Growth) -> Any:
    """Python's own, from an object whose attributes are real."""
    form, words = growth.forms[items.family], iter(items.ring)
    found = [form.real(words) for _ in range(len(items.ring) // form.width)] if form else []
    return np.array(found) if items.python is np.ndarray else items.python(found)


def _in_each_case(ours: Callable[..., Any], usual: Callable[..., Any], items: Any, *more: Any) -> Any:
    """In some lanes it may be a list whose length is fixed."""
    return each_case(lambda case: (ours if is_growing(case) else usual)(case, *more), items)


class _GrowingItems(IndexedItems):
    def __init__(self, items: Any) -> None:
        self.items, self.arguments = items, [items]
        self.length = _in_each_case(length, length_of, items)

    def at(self, position: Any) -> Any:
        return _in_each_case(get, item, self.items, position)


def iterated(items: Any) -> Any:
    """For a loop, or a function that reads the items in turn. It stops the run if they change meanwhile."""
    if not may_be_growing(items):
        return items
    if not all(is_growing(case) or is_a(case, list, tuple) for case in options(items)):
        raise unknown_type(next(filter(is_growing, options(items))))
    return TracedIterator(lambda: _GrowingItems(items), (items,), frozen=(items,))
