"""What operators and listed functions do to long lists and arrays, as loops.

A form gives NotImplemented for arguments that it does not take. Those are then taken apart, and go as short ones do.
"""

import functools
import inspect
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers, scalars
from mcdist.compiler.arithmetic.numbers import Varying, kind_of
from mcdist.compiler.code import current
from mcdist.compiler.containers import values
from mcdist.compiler.containers.comparing import equal_items
from mcdist.compiler.containers.constants import constant, constant_shape
from mcdist.compiler.containers.long_items import apart_if_short, as_array, assign
from mcdist.compiler.containers.values import Picked, varies
from mcdist.compiler.functions import arrays
from mcdist.compiler.functions.arrays import long_reductions
from mcdist.compiler.functions.arrays.long_reductions import at
from mcdist.compiler.functions.arrays.reductions import REDUCTIONS, SUMMATIONS, in_turn, pairwise
from mcdist.compiler.functions.arrays.searching import check_bin, check_searchable
from mcdist.compiler.known import is_a, is_table
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.aliases import mask_for_writing, root_of
from mcdist.compiler.storage.stored import Stored, is_stored
from mcdist.compiler.storage.sweeps import sweep


def _is_long(value: Any) -> bool:
    if isinstance(value, Picked):
        rows = value.options
        return is_table(rows) and rows[0].size >= current().long and memory.is_storable(rows)
    return memory.is_long(value)


def _changes(value: Any) -> bool:
    """Whether it differs from lane to lane."""
    if is_a(value, tuple, list):
        return any(map(_changes, value))
    return not value.is_constant if isinstance(value, Stored) else varies(value)


def need_a_loop(arguments: Any) -> bool:
    """Python computes what is constant, and short arrays are best kept in registers."""
    inner = [part for each in arguments if is_a(each, tuple, list) and len(each) < current().long for part in each]
    return _changes(arguments) and any(map(_is_long, (*arguments, *inner)))


def _is_numeric(value: Any) -> bool:
    """Whether NumPy takes it for an array of numbers, which is not empty."""
    if isinstance(value, Picked | Stored):
        return _is_long(value) if isinstance(value, Picked) else value.size > 0
    if is_a(value, tuple, list):
        return len(value) > 0 and all(kind_of(part) or _is_numeric(part) for part in value)
    return is_a(value, np.ndarray) and value.size > 0 and memory.is_storable(value)


def _is_by_rows(items: Stored) -> bool:
    """NumPy would lay out what it makes from a transposed array by columns, and ours are all by rows."""
    strides = [abs(stride) for stride, length in zip(items.window.strides, items.shape, strict=True) if length > 1]
    return strides == sorted(strides, reverse=True)


def elementwise(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """`function` is one of `arrays` that goes through `arrays.elementwise`, which takes arrays in memory."""

    def prepared(value: Any) -> Any:
        return value if value is None or kind_of(value) else as_array(value)

    given = [each for each in (*arguments, *keywords.values()) if each is not None and not kind_of(each)]
    if not all(map(_is_numeric, given)) or not all(_is_by_rows(each) for each in given if isinstance(each, Stored)):
        return NotImplemented
    if any(is_a(each, np.ndarray) and each.ndim > 1 and not each.flags.c_contiguous for each in given):
        return NotImplemented
    return function(*map(prepared, arguments), **{name: prepared(value) for name, value in keywords.items()})


def _flat(items: Stored) -> Stored:
    whole = items if items.window.flags.c_contiguous or len(items.shape) == 1 else memory.copy_of(items)
    return whole if len(whole.shape) == 1 else whole.seen_as(whole.window.reshape(-1))


def _by_line(items: Stored, axis: int, function: Callable[[Stored], Any]) -> Any:
    """function(line), for each line of a matrix along that axis."""
    lines = np.moveaxis(items.window, axis, -1)

    def of_line(index: Any) -> Any:
        return function(items.seen_as(lines[0], index * lines.strides[0]))

    return apart_if_short(memory.tabulated(len(lines), of_line))


def _reduce(function: Any, items: Any, axis: Any = None) -> Any:
    if not _is_numeric(items) or varies(axis) or not _is_by_rows(items := as_array(items)):
        return NotImplemented
    is_of_all = axis is None or (len(items.shape) == 1 and axis in (0, -1))
    if not is_of_all and (len(items.shape) != 2 or axis not in (-2, -1, 0, 1)):
        return NotImplemented
    add = pairwise if is_of_all or axis in (1, -1) or items.shape[1] == 1 else in_turn
    reduce = REDUCTIONS.get(function) or (lambda line: SUMMATIONS[function](line, add))
    return values.array(reduce(_flat(items))) if is_of_all else _by_line(items, axis, reduce)


def _inner_product(first: Stored, second: Stored) -> Any:
    if first.shape != second.shape:
        raise ValueError("the shapes do not fit a product of matrices")

    def add(index: Any, total: Any) -> list[Any]:
        return [total + at(first, index + 1) * at(second, index + 1)]

    return sweep(first.size - 1, add, at(first, 0) * at(second, 0))[0]


def product(first: Any, second: Any) -> Any:
    """first @ second, where one of them at least is flat."""
    if not (_is_numeric(first) and _is_numeric(second)):
        return NotImplemented
    a, b = as_array(first), as_array(second)
    match len(a.shape), len(b.shape):
        case 1, 1:
            return _inner_product(a, b)
        case 2, 1:
            return _by_line(a, 1, lambda row: _inner_product(row, b))
        case 1, 2:
            return _by_line(b, 0, lambda column: _inner_product(a, column))
    return NotImplemented


def _norm(items: Any) -> Any:
    squares = elementwise(functools.partial(arrays.elementwise, lambda x: (x * 1.0) * (x * 1.0)), items)
    return squares if squares is NotImplemented else arrays.FUNCTIONS[np.sqrt](in_turn(_flat(squares)))


def _of_flat(function: Callable[[Stored], Any]) -> Callable[..., Any]:
    def form(items: Any) -> Any:
        is_flat = _is_numeric(items) and len((items := as_array(items)).shape) == 1
        return function(items) if is_flat else NotImplemented

    return form


def _differences(items: Stored) -> Any:
    change = operator.ne if items.buffer.types == {np.bool_} else operator.sub
    return arrays.elementwise(change, items.seen_as(items.window[1:]), items.seen_as(items.window[:-1]))


def _roll(items: Any, shift: Any, axis: Any = None) -> Any:
    if not _is_numeric(items) or not _is_by_rows(items := as_array(items)):
        return NotImplemented
    flat, size = _flat(items), items.size
    if not varies((shift, axis)):
        sources = np.roll(np.arange(size).reshape(items.shape), constant(shift), axis)
        return memory.computed(items.shape, functools.partial(at, flat), memory.stored(sources))
    if kind_of(shift) is not int or axis is not None or len(items.shape) > 1:
        return NotImplemented
    start = -numbers.cast(shift, int) % size
    return memory.tabulated(size, lambda k: at(flat, numbers.choose(start + k < size, start + k, start + k - size)))


def _joined(cls: type, parts: list[Stored], types: scalars.Types) -> Stored:
    made = memory.allocate(cls, (sum(len(part) for part in parts), *parts[0].shape[1:]), types)
    for part, stop in zip(parts, itertools.accumulate(map(len, parts)), strict=True):
        if part.shape[1:] != made.shape[1:]:
            raise ValueError("the arrays to be joined have different shapes")
        target = made.seen_as(made.window[stop - len(part) : stop])
        if cls is list:
            memory.copy_into(target, part)
        else:
            assign(target, part)
    return made


def _concatenate(parts: Any) -> Any:
    if not is_a(parts, tuple, list) or not all(map(_is_numeric, parts)):
        return NotImplemented
    stored = [as_array(part) for part in parts]
    if not all(map(_is_by_rows, stored)):
        return NotImplemented
    return _joined(np.ndarray, stored, scalars.promoted(part.buffer.types for part in stored))


def _append(items: Any, more: Any) -> Any:
    parts = [[each] if kind_of(each) else each for each in (items, more)]
    return _concatenate([_flat(as_array(part)) for part in parts]) if all(map(_is_numeric, parts)) else NotImplemented


def joined_lists(first: Any, second: Any) -> Any:
    """first + second"""
    if not all(is_stored(each, list) or (type(each) is list and memory.is_storable(each)) for each in (first, second)):
        return NotImplemented
    parts = [memory.stored(each) for each in (first, second) if len(each)]
    return _joined(list, parts, frozenset().union(*[part.buffer.types for part in parts]))


def _array(items: Any, dtype: Any = None) -> Any:
    if not _is_numeric(items) or not _is_by_rows(items := as_array(items)):
        return NotImplemented
    to = None if dtype is None else np.dtype(dtype).type
    if to is None or items.buffer.types == {to}:
        return memory.copy_of(items)
    return memory.computed(items.shape, lambda number: numbers.converted(number, to), items)


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    number = values.array(fill_value) if dtype is None else numbers.converted(fill_value, np.dtype(dtype).type)
    return memory.computed(shape, lambda: number)


def _filled_like(like: Any, fill_value: Any, dtype: Any = None) -> Any:
    if not (_is_numeric(like) and kind_of(fill_value)) or not _is_by_rows(like := as_array(like)):
        return NotImplemented
    if dtype is None and len(like.buffer.types) > 1:
        return NotImplemented
    return _full(like.shape, fill_value, dtype or scalars.widest_type(like.buffer.types))


def _search(items: Any, value: Any, side: str = "left") -> Any:
    if not (is_stored(items, np.ndarray, list) and _changes(items) and kind_of(value)) or side not in ("left", "right"):
        return NotImplemented
    if len((items := as_array(items)).shape) > 1:
        return NotImplemented
    pairs = items.seen_as(items.window[:-1]), items.seen_as(items.window[1:])
    is_sorted = REDUCTIONS[np.all](arrays.elementwise(operator.le, *pairs))
    check_searchable(is_sorted, value)
    return values.array(arrays.rank(items, value, side))


def _bincount(items: Any, *, minlength: int = 0) -> Any:
    if not _is_numeric(items) or len((items := as_array(items)).shape) > 1 or varies(minlength) or minlength < 1:
        return NotImplemented
    if memory.storage_kind(items.buffer.types) is float:
        return NotImplemented
    counts = memory.computed((minlength,), lambda: 0)

    def count(index: Any) -> None:
        number = numbers.cast(at(items, index), int)
        check_bin(number, minlength)
        memory.put(counts.buffer, number, numbers.narrowed(at(counts, number) + 1, numbers.EXACT))

    sweep(items.size, count)
    return apart_if_short(counts)


def _where(*arguments: Any) -> Any:
    return elementwise(arrays.FUNCTIONS[np.where], *arguments) if len(arguments) == 3 else NotImplemented


_ELEMENTWISE = (*[each for each in arrays.FUNCTIONS if isinstance(each, np.ufunc)], np.clip, np.ndarray.clip, np.round)

# Called where an argument is long, and something varies.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(elementwise, arrays.FUNCTIONS[function]) for function in _ELEMENTWISE},
    **{function: functools.partial(_reduce, function) for function in (*REDUCTIONS, *SUMMATIONS)},
    **dict.fromkeys((np.array, np.ndarray.astype), _array),
    **dict.fromkeys((np.zeros_like, np.empty_like), lambda like, dtype=None: _filled_like(like, 0, dtype)),
    np.copy: lambda items: _array(items),
    np.where: _where,
    np.dot: product,
    np.linalg.norm: _norm,
    np.cumsum: _of_flat(long_reductions.running_sums),
    np.sort: _of_flat(long_reductions.in_order),
    np.diff: _of_flat(_differences),
    np.roll: _roll,
    np.concatenate: _concatenate,
    np.append: _append,
    np.searchsorted: _search,
    np.bincount: _bincount,
}


def _view(function: Any, items: Stored, *more: Any, **keywords: Any) -> Any:
    """NumPy is asked about the window. If it gives a copy of that, the numbers are copied too."""
    if items.cls is not np.ndarray:
        items = memory.copy_of(as_array(items))
    if {*map(str, (*more, *keywords.values()))} & {"F", "K", "A"}:
        items.refuse()
    window = function(items.window, *constant(more), **keywords)
    if not window.ndim:
        items.refuse()
    if root_of(window) is root_of(items.window):
        return items.seen_as(window)
    return _view(function, memory.copy_of(items), *more, **keywords)


def _as_array(items: Stored, dtype: Any = None) -> Any:
    is_already = items.cls is np.ndarray and (dtype is None or items.buffer.types == {np.dtype(dtype).type})
    made = items if is_already else _array(items, dtype)
    return items.refuse() if made is NotImplemented else made


def _to_list(items: Stored) -> Any:
    made = _list(items)
    if made is not NotImplemented:
        made.buffer.types = frozenset(map(scalars.kind_of_type, made.buffer.types))
    return made


def _list(items: Stored) -> Any:
    if not is_stored(items, list, np.ndarray) or len(items.shape) != 1 or not memory.is_long(items):
        return NotImplemented
    made = memory.copy_of(items)
    made.cls = list
    return made


def _sorted(items: Stored, *, reverse: bool = False) -> Any:
    made = NotImplemented if items.is_constant or isinstance(reverse, Varying) else _list(items)
    return made if made is NotImplemented else long_reductions.in_order(made, reverse)


def _replace_all(items: Stored, new: Stored) -> None:
    memory.writer(items, new.buffer.types)
    memory.copy_into(items, new, mask_for_writing(items))


def _sort(items: Stored, *, reverse: bool = False) -> None:
    _replace_all(items, long_reductions.in_order(items, reverse))


def _reverse(items: Stored) -> None:
    _replace_all(items, memory.copy_of(items.seen_as(items.window[::-1])))


def _index(items: Stored, value: Any) -> Any:
    def look(back: Any, found: Any) -> list[Any]:
        place = items.size - 1 - back
        return [numbers.choose(equal_items(at(items, place), value), place, found)]

    found = sweep(items.size, look, items.size)[0]
    numbers.fail_unless(found < items.size, "looks for an item that is not there")
    return numbers.known_below(found, items.size)


# Called where the first argument is in memory, whatever it holds, since what they give or change stands for that.
METHODS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_view, function) for function in (*arrays.VIEWING, np.broadcast_to)},
    **dict.fromkeys((np.ndarray.copy, list.copy), memory.copy_of),
    np.ndarray.flatten: lambda items: _flat(memory.copy_of(items)),
    np.ndarray.tolist: _to_list,
    np.asarray: _as_array,
    np.shape: lambda items: as_array(items).shape,
    np.size: lambda items: as_array(items).size,
    np.ndim: lambda items: len(as_array(items).shape),
    list: _list,
    sorted: _sorted,
    list.sort: _sort,
    list.reverse: _reverse,
    list.index: _index,
    list.count: lambda items, value: memory.count(items, lambda item: equal_items(item, value)),
}
_OF_LISTS = (list.append, list.extend, list.pop, list.insert, list.sort, list.reverse, list.index, list.count)


def _if_it_takes(form: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    try:
        inspect.signature(form).bind(*arguments, **keywords)
        if isinstance(form, functools.partial) and form.func is elementwise:
            inspect.signature(form.args[0]).bind(*arguments, **keywords)
    except TypeError:
        return NotImplemented
    return form(*arguments, **keywords)


def call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The result, or NotImplemented."""
    first = arguments[0] if arguments else None
    if function in METHODS and isinstance(first, Stored):
        result = _if_it_takes(METHODS[function], arguments, keywords)
        if result is not NotImplemented:
            return result
    if function in _OF_LISTS and isinstance(first, Stored):
        first.refuse()
    if function is np.full and len(arguments) > 1 and isinstance(arguments[1], Varying):
        shape = constant_shape(first)
        if np.prod(shape) >= current().long:
            return _if_it_takes(_full, (shape, *arguments[1:]), keywords)
    if function not in FUNCTIONS:
        return NotImplemented
    given = tuple(map(_settled, arguments))
    return _if_it_takes(FUNCTIONS[function], given, keywords) if need_a_loop(given) else NotImplemented


def _settled(value: Any) -> Any:
    """A pick among arrays in memory becomes one. Any other stays, since it may be a long row of a table."""
    return values.settle(value) if values.may_be_stored(value) else value
