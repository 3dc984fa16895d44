"""The methods of a list, a deque and an array whose length varies, in plain Python that is traced with the user's."""

import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.functions import growing
from mcdist.compiler.functions.growing import get, length, put, take_first, take_last
from mcdist.compiler.known import Growing


class Tuple(Growing):
    python: Any = tuple

    def count(self, value: Any, /) -> int:
        return sum([item] == [value] for item in self)  # type: ignore[attr-defined]

    def index(self, value: Any, /) -> int:
        for place in range(length(self)):
            if [get(self, place)] == [value]:
                return place
        raise ValueError("the item is not there")


class _Sequence(Tuple):
    append = growing.append
    clear = growing.clear

    def extend(self, more: Any, /) -> None:
        for item in more:
            self.append(item)

    def copy(self) -> Any:
        made = growing.like(self)
        made.extend(self)
        return made

    def remove(self, value: Any, /) -> None:
        _pop(self, self.index(value))

    def insert(self, index: int, value: Any, /) -> None:
        place = _clipped(self, index)
        self.append(value)
        for later in range(length(self) - 1, place, -1):
            put(self, later, get(self, later - 1))
        put(self, place, value)

    def reverse(self) -> None:
        for place in range(length(self) // 2):
            first, last = get(self, place), get(self, -1 - place)
            put(self, place, last)
            put(self, -1 - place, first)


class List(_Sequence):
    python = list

    def pop(self, index: int = -1, /) -> Any:
        return _pop(self, index)

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        """By insertion, which is stable, as Python's sort is."""
        for end in range(1, length(self)):
            item, place = get(self, end), end
            while place > 0 and _goes_before(item, get(self, place - 1), key, reverse):
                put(self, place, get(self, place - 1))
                place -= 1
            put(self, place, item)


class Deque(_Sequence):
    python = deque
    maxlen = None
    appendleft = growing.append_left

    def pop(self) -> Any:
        return take_last(self)

    def popleft(self) -> Any:
        return take_first(self)


class Array(Growing):
    """It is never written to, so a slice of it may be a copy."""

    python = np.ndarray
    size = property(length)

    def sum(self) -> Any:
        total = np.sum(growing.zero(self))
        for item in self:  # type: ignore[attr-defined]
            total += item
        return total

    def prod(self) -> Any:
        total = np.sum(growing.zero(self)) + 1
        for item in self:  # type: ignore[attr-defined]
            total *= item
        return total

    def mean(self) -> Any:
        return self.sum() / length(self)

    def max(self, *, initial: Any = None) -> Any:
        items = self._after(initial)
        return get(items, items.argmax())

    def min(self, *, initial: Any = None) -> Any:
        items = self._after(initial)
        return get(items, items.argmin())

    def _after(self, first: Any) -> Any:
        if first is None:
            return self
        made = growing.like(self)
        growing.append(made, np.full(1, first, np.array([growing.zero(self)]).dtype)[0])
        for item in self:  # type: ignore[attr-defined]
            growing.append(made, item)
        return made

    def argmax(self) -> Any:
        return np.int64(max(range(length(self)), key=lambda place: growing.sortable(get(self, place))))

    def argmin(self) -> Any:
        return np.int64(min(range(length(self)), key=lambda place: growing.sortable(get(self, place))))

    def any(self) -> Any:
        return np.bool_(any(self))  # type: ignore[arg-type]

    def all(self) -> Any:
        return np.bool_(all(self))  # type: ignore[arg-type]

    def astype(self, dtype: Any) -> Any:
        return _collected(Array, self, np.dtype(dtype).type)

    def tolist(self) -> Any:
        return _collected(List, self, lambda item: item.item())


def _collected(cls: type[Growing], items: Any, function: Callable[[Any], Any] = lambda item: item) -> Any:
    made = growing.new(cls)
    for item in items:
        growing.append(made, function(item))
    return made


def array_of(count: int, one: Callable[[], Any]) -> Any:
    """Of so many results of a function."""
    if count < 0:
        raise ValueError("a size must not be negative")
    return _collected(Array, range(count), lambda _: one())


def _pop(items: Any, index: int) -> Any:
    item = get(items, index)
    place = index + length(items) if index < 0 else index
    if place == 0:
        return take_first(items)
    for later in range(place + 1, length(items)):
        put(items, later - 1, get(items, later))
    take_last(items)
    return item


def _clipped(items: Any, end: int) -> int:
    return max(end + length(items), 0) if end < 0 else min(end, length(items))


def _goes_before(item: Any, other: Any, key: Any, reverse: bool) -> Any:
    if key is not None:
        item, other = key(item), key(other)
    item, other = growing.sortable(item), growing.sortable(other)
    return other < item if reverse else item < other


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    made = _collected(List, items)
    made.sort(key=key, reverse=reverse)
    return made


def _item(items: Any, key: Any) -> Any:
    if not isinstance(key, slice | np.ndarray):
        return get(items, key)
    made = growing.like(items)
    if isinstance(key, np.ndarray):
        growing.require(isinstance(items, np.ndarray) and isinstance(growing.zero(key), np.bool_), items)
        for item, is_kept in zip(items, key, strict=True):
            if is_kept:
                growing.append(made, item)
        return made
    is_backwards = key.step == -1 and key.start is None and key.stop is None
    growing.require(not isinstance(items, deque) and (key.step is None or is_backwards), items)
    start = 0 if key.start is None else _clipped(items, key.start)
    stop = length(items) if key.stop is None else _clipped(items, key.stop)
    for place in range(start, stop):
        growing.append(made, get(items, -1 - place if is_backwards else place))
    return made


def _set_item(items: Any, key: Any, value: Any) -> None:
    growing.require(isinstance(items, list | deque) and not isinstance(key, slice), items)
    put(items, key, value)


def _delete(items: Any, key: Any) -> None:
    growing.require(isinstance(items, list | deque) and not isinstance(key, slice), items)
    _pop(items, key)


def _extended(items: Any, more: Any) -> Any:
    if isinstance(items, tuple):
        return _add(items, more)
    growing.require(isinstance(items, list | deque) and not isinstance(more, np.ndarray), items)
    items.extend(more)
    return items


def _array(items: Any, /) -> Any:
    zero = np.array([growing.zero(items)])[0]
    return _collected(Array, items, lambda item: growing.as_entry(item, zero))


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one array, or for an array and a number."""

    def apply(*operands: Any) -> Any:
        place = 0 if isinstance(operands[0], np.ndarray) else len(operands) - 1
        items, before, after = operands[place], operands[:place], operands[place + 1 :]
        are_numbers = all([isinstance(each, int | float | np.number | np.bool_) for each in (*before, *after)])  # noqa: C419
        growing.require(isinstance(items, np.ndarray) and are_numbers, *operands)
        return _collected(Array, items, lambda item: function(*before, item, *after))

    return apply


def _add(left: Any, right: Any) -> Any:
    if type(left) not in (list, tuple) or type(left) is not type(right):
        return _ADD(left, right)
    made = _collected(List if isinstance(left, list) else Tuple, left)
    for item in right:
        growing.append(made, item)
    return made


def _as_array(items: Any) -> Any:
    return items if isinstance(items, np.ndarray) else _array(items)


def _reduction(name: str) -> Callable[[Any], Any]:
    return lambda items: getattr(_as_array(items), name)()


def _bincount(items: Any, /, *, minlength: int) -> Any:
    counts = np.zeros(minlength, int)
    for item in items:
        if not 0 <= item < minlength:
            raise ValueError("compiled, bincount needs numbers below minlength")
        counts[item] += 1
    return counts


_ADD = _elementwise(operator.add)
_ELEMENTWISE = (
    *(getattr(operator, name) for name in "sub mul truediv floordiv mod pow lt le eq ne gt ge neg".split()),
    *(abs, np.abs, np.exp, np.log, np.sqrt, np.minimum, np.maximum, np.floor, np.ceil),
)
CLASSES: dict[type, type[Growing]] = {cls.python: cls for cls in (List, Tuple, Deque)}

# Called in place of these where an argument is a list, a deque or an array whose length varies.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    len: length,
    list: lambda items: items.copy() if isinstance(items, list) else _collected(List, items),
    tuple: lambda items: _collected(Tuple, items),
    deque: lambda items: _collected(Deque, items),
    sorted: _sorted,
    operator.getitem: _item,
    operator.setitem: _set_item,
    operator.delitem: _delete,
    operator.contains: lambda items, value: any([item] == [value] for item in items),
    operator.add: _add,
    operator.iadd: _extended,
    list.extend: lambda items, more: _Sequence.extend(items, more),
    np.array: _array,
    np.bincount: _bincount,
    np.max: lambda items, *, initial=None: _as_array(items).max(initial=initial),
    np.min: lambda items, *, initial=None: _as_array(items).min(initial=initial),
    np.sort: lambda items: _array(_sorted(items)),
    np.count_nonzero: lambda items: np.int64(sum(1 for item in items if item)),
    **{getattr(np, name): _reduction(name) for name in "sum prod mean argmax argmin any all".split()},
    **{function: _elementwise(function) for function in _ELEMENTWISE},
}
