"""Operators, subscripts, unpacking and f-strings, on values of any form.

Some take `tracing`, as a list whose length varies and a named tuple do these things by methods that are traced.
"""

import functools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.containers import appending, values
from mcdist.compiler.containers.folds import has
from mcdist.compiler.containers.items import item, set_item
from mcdist.compiler.containers.iterators import elements, listed
from mcdist.compiler.containers.symbols import is_symbol
from mcdist.compiler.containers.values import Picked, apply, dtype_of
from mcdist.compiler.functions import growing, growing_methods, library, pandas_series
from mcdist.compiler.functions.objects import Tracing
from mcdist.compiler.functions.operators import operate
from mcdist.compiler.known import is_a, is_table, own_method, unknown_type
from mcdist.compiler.storage.aliases import mask_for_writing, own, root_of
from mcdist.compiler.storage.stored import Stored, is_stored


def operated(tracing: Tracing, function: Any, *operands: Any) -> Any:
    """function(*operands), for an operator."""
    if any(map(growing.may_be_growing, operands)):
        return tracing.call(function, *operands)
    return apply(functools.partial(_operated_on_settled, tracing, function), *operands)


def _operated_on_settled(tracing: Tracing, function: Any, *operands: Any) -> Any:
    """A named tuple's own operator is traced like any other method."""
    if any(map(pandas_series.is_series, operands)) and values.varies(operands):
        return pandas_series.call(function, *operands)
    methods = [(own_method(operands[0], _method_name(function)), operands)]
    if len(operands) == 2 and numbers.kind_of(operands[0]) and numbers.types_of(operands[0]) <= {bool, int, float}:
        methods.append((own_method(operands[1], _method_name(function, "r")), operands[::-1]))
    for method, given in methods:
        if method and not _is_overruled(*given) and values.varies(operands):
            return apply(_implemented, tracing.call(method, *given))
    return operate(function, *operands)


def _method_name(function: Any, prefix: str = "") -> str:
    """As `__radd__` is for operator.add and "r"."""
    return f"__{prefix}{function.__name__.rstrip('_')}__"


def _is_overruled(left: Any, right: Any = None) -> bool:
    """Python first asks a right operand whose class is derived from the left one's."""
    return type(right) is not type(left) and isinstance(right, type(left))


def _implemented(result: Any) -> Any:
    if result is NotImplemented:
        raise Unsupported("has an operator that gives NotImplemented")
    return result


def in_place(tracing: Tracing, function: Any, left: Any, right: Any) -> Any:
    """`left += right` or the like, where `function` is the plain operator."""
    if isinstance(left, Picked) and not is_table(left.options):
        return values.each_case(lambda case: in_place(tracing, function, case, right), left)
    if growing.is_growing(left) or (growing.may_be_growing(right) and not _is_immutable(left)):
        if function is operator.add and (growing.is_growing(left) or is_a(left, list)):
            return tracing.call(operator.iadd, left, right)
        raise unknown_type(left if growing.is_growing(left) else right)
    if is_stored(left, list, deque):
        current().promote([left])
        left.refuse()
    if is_a(left, list):
        if function is not operator.add or is_a(values.settle(right), np.ndarray):
            raise Unsupported("changes a list by *=, or by += with an array", "Make it an array, or write x = x + y.")
        library.call(list.extend, left, right)
        return left
    if isinstance(left, Picked | Stored) or is_a(left, np.ndarray):
        result = operated(tracing, function, left, right)
        apply(_check_cast, result, left)
        set_item(left, ..., result)
        return left
    if type(left) is numbers.ZeroDimensional and _count_names(left) > 1:
        raise Unsupported("changes an array with no axes that has two names", "Write float() around it.")
    if hasattr(type(left), _method_name(function, "i")):
        raise Unsupported(f"changes a {type(left).__name__}, whereas all that changes must be in the state")
    return operated(tracing, function, left, right)


def _is_immutable(value: Any) -> bool:
    return bool(numbers.kind_of(value)) or type(value) is tuple


def _count_names(value: Any) -> int:
    """The user's variables that hold it."""
    frames = [frame for frame in current().frames if frame]
    return sum(variable.value is value for frame in frames for variable in frame.variables.values())


def _check_cast(result: Any, target: np.ndarray) -> None:
    if not np.can_cast(dtype_of(result), dtype_of(target), "same_kind"):
        raise TypeError("the array cannot hold the result")


def on_items(tracing: Tracing, function: Any, container: Any, *more: Any) -> Any:
    """function(container, *more), for the operator that gets, sets, deletes or looks for an item."""
    if isinstance(container, Picked) and growing.may_be_growing(container):
        return values.each_case(lambda case: on_items(tracing, function, case, *more), container)
    if growing.is_growing(container):
        return tracing.call(growing_methods.FUNCTIONS[function], container, *more)
    return _ON_ITEMS[function](container, *more)


def _item(container: Any, key: Any) -> Any:
    return pandas_series.item(container, key) if pandas_series.is_modelled(container) else item(container, key)


def _delete(container: Any, key: Any) -> None:
    if isinstance(container, Picked):
        values.each_case(lambda case: _delete(case, key), container)
    elif is_a(container, list) and numbers.kind_of(key):
        library.call(list.pop, container, key)
    else:
        current().promote([container] if is_stored(container, list) else [])
        raise Unsupported("deletes a key or a slice", "Set the entry to 0 or None, or pop the items one by one.")


_ON_ITEMS: dict[Any, Callable[..., Any]] = {
    operator.getitem: _item,
    operator.setitem: set_item,
    operator.delitem: _delete,
    operator.contains: has,
}


def extended(tracing: Tracing, items: Any, more: Any) -> Any:
    """A list that no one else has yet, with more items."""
    if growing.may_be_growing(items) or growing.may_be_growing(more):
        tracing.call(list.extend, items, more)
        return items
    return _extended(items, more if type(more) is tuple else library.call(tuple, more))


def _extended(items: Any, more: Any) -> Any:
    """An `if` gives the list several lengths, and a compiled loop a length that varies."""
    code = current()
    code.promote(each for each in values.options(items) if id(root_of(each)) in code.before_loop)
    if isinstance(items, list) and not isinstance(more, Picked) and mask_for_writing(items) is True:
        items.extend(more)
        return items
    return appending.joined(items, more)


def unpacked(items: Any, before: int, after: int | None = None) -> Any:
    """The values of so many names. With `after`, a starred name follows them, and then so many more."""

    def unpack(case: Any) -> tuple[Any, ...]:
        found = elements(case)
        if after is None:
            if len(found) != before:
                raise ValueError("the wrong number of values to unpack")
            return tuple(found)
        if len(found) < before + after:
            raise ValueError("too few values to unpack")
        stop = len(found) - after
        return *found[:before], own(found[before:stop]), *found[stop:]

    items = listed(items)
    return apply(unpack, items) if values.has_several_lengths(items) else unpack(items)


def _constant_part(value: Any) -> Any:
    """Of an f-string."""
    if values.varies(value) or not (numbers.kind_of(value) or is_symbol(value)):
        raise Unsupported("makes a text from a number that varies, or an object", "Look it up instead: NAMES[number].")
    return value


def converted(value: Any, conversion: Callable[[Any], str]) -> Any:
    """The `!r` of an f-string, or its like."""
    return apply(lambda case: conversion(_constant_part(case)), value)


def formatted(value: Any, spec: Any) -> Any:
    return apply(lambda case, how: format(_constant_part(case), how), value, spec)
