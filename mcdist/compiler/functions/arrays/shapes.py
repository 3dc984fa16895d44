"""NumPy's functions that make, convert, view and rearrange arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers import values
from mcdist.compiler.containers.constants import constant, on_constants
from mcdist.compiler.containers.values import Picked, array, dtype_of, entries, flattened, native, object_array, varies
from mcdist.compiler.known import is_a, is_sequence, is_table
from mcdist.compiler.storage.aliases import has_other_layout, note_layout, own, root_of, snapshot


def array_of(items: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return array(items)
    return array(np.frompyfunc(lambda x: numbers.converted(x, np.dtype(dtype).type), 1, 1)(object_array(items)))


def to_list(items: np.ndarray) -> Any:
    if not items.ndim:
        return native(items[()])
    return own([to_list(row) if items.ndim > 1 else native(row) for row in items])


def without_axes(number: Any) -> Any:
    number = array(number)
    return numbers.ZeroDimensional(number.register, number.types) if varies(number) else number


def as_type(to: type, value: Any) -> Any:
    """np.float64(value) and the like."""
    if numbers.kind_of(value):
        return numbers.converted(value, to)
    return as_array(value, to) if varies(value) or is_sequence(value) else on_constants(to, value)


def as_array(items: Any, dtype: Any = None) -> Any:
    if isinstance(items, Picked) and not is_table(items.options):
        return values.each_case(lambda case: as_array(case, dtype), items)
    whole = items.options if isinstance(items, Picked) else items
    if is_a(whole, np.ndarray) and (dtype is None or dtype_of(whole) == dtype):
        return items
    if not varies(items):
        return on_constants(np.array, items, dtype)
    made = array_of(flattened(items), dtype)
    return without_axes(made) if numbers.kind_of(made) else note_layout(made, [items])


def rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own function serves, as it never looks at the numbers."""

    joins = function in (np.concatenate, np.stack, np.hstack)
    takes_two = function in (np.append, np.dot, np.outer)

    def rearrange(items: Any, *more: Any, **keywords: Any) -> Any:
        given, settings = ([items, *more[:1]], more[1:]) if takes_two else ([items], more)
        if keywords.keys() - {"axis", "shift", "n"} or varies((keywords, settings)):
            raise Unsupported(f"gives {function.__name__}() an argument for which it has no compiled form")
        given = [*items] if joins else given
        parts = [entries(part) for part in given]
        result = function(parts, *settings, **keywords) if joins else function(*parts, *settings, **keywords)
        empty = [dtype_of(array(part)).type for part, made in zip(given, parts, strict=True) if not made.size]
        if empty:  # which has no entry to bring its type along
            return array_of(result, np.result_type(dtype_of(entries(result)), *empty))
        return array(result)

    return rearrange


def viewing(function: Callable[..., Any]) -> Callable[..., Any]:
    def view(items: Any, *more: Any, **keywords: Any) -> Any:
        items = as_array(items)
        if isinstance(items, Picked):
            items = values.settle(items) if is_table(items.options) else items
        if isinstance(items, Picked):
            return values.each_case(lambda case: view(case, *more, **keywords), items)
        result = function(items, *constant(more), **keywords)
        if function.__name__ in ("ravel", "reshape") and has_other_layout(items):  # so it may be a view, or not
            if {*map(str, (*more, *keywords.values()))} & {"K", "A"}:
                raise Unsupported("reads an array in the order of its memory")
            return snapshot(result.copy(), items)
        return result if root_of(result) is root_of(items) else own(result)

    return view


REARRANGING = (np.append, np.concatenate, np.stack, np.hstack, np.roll, np.diff, np.dot, np.outer)

VIEWING = (
    *(np.ndarray.reshape, np.ndarray.ravel, np.ndarray.transpose, np.reshape, np.ravel, np.transpose),
    *(np.flip, np.flipud, np.fliplr, np.diagonal, np.rot90, np.squeeze, np.swapaxes),
)
