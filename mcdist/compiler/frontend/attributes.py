"""`holder.name`, for each kind of holder. Whatever is not listed here is refused."""

import functools
import inspect
from collections import deque
from types import FunctionType
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import Varying, kind_of
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.containers import values
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.values import Picked, apply, each_case, varies
from mcdist.compiler.functions import arrays, growing, library, objects, pandas_series
from mcdist.compiler.functions.objects import Tracing
from mcdist.compiler.known import Instance, StandIn, is_a, is_table, is_tuple_type, unknown_type
from mcdist.compiler.storage import queues
from mcdist.compiler.storage.stored import Stored

_OF_ARRAYS = ("shape", "ndim", "size", "T")
_OF_NAMED_TUPLES = ("_make", "_replace", "_asdict")
_CHANGE_LENGTH = ("append", "clear", "extend", "insert", "pop", "remove")


def read(tracing: Tracing, holder: Any, name: str) -> Any:
    if isinstance(holder, Picked):
        if is_table(holder.options) or all(is_a(option, tuple) for option in holder.options):
            holder = values.settle(holder)  # of which no copy can go stale
        if isinstance(holder, Picked):
            return each_case(lambda case: read(tracing, case, name), holder)
    if pandas_series.is_modelled(holder):
        return pandas_series.attribute(holder, name)
    if growing.is_growing(holder) and hasattr(holder.cls.python, name) and not hasattr(holder.cls, name):
        raise unknown_type(holder)
    if isinstance(holder, Instance):
        return objects.attribute(tracing, holder, name)
    if isinstance(holder, Stored):
        return _of_deque(holder, name) if holder.cls is deque else _of_stored(holder, name)
    if isinstance(holder, StandIn):
        raise unknown_type(holder)
    if kind_of(holder) and (isinstance(holder, Varying) or name in ("item", "copy")):
        return _of_number(holder, name)
    if is_a(holder, np.ndarray) and not is_table(holder):
        return _of_array(holder, name)
    return _of_real(tracing, holder, name)


def _of_real(tracing: Tracing, holder: Any, name: str) -> Any:
    """Of one of Python's own objects. A tuple may hold numbers that vary, so no code but ours may look into it."""
    found = inspect.getattr_static(type(holder), name, None)
    if type(found) is property:
        return tracing.call(found.fget, holder)
    if (is_a(holder, tuple) and name in _OF_NAMED_TUPLES) or (is_tuple_type(holder) and name == "_make"):
        return values.direct(functools.partial(_call_of_named_tuple, holder, name))
    is_plain = not hasattr(found, "__get__") or isinstance(found, FunctionType | classmethod | staticmethod)
    if is_a(holder, tuple) and not is_plain and name not in (*getattr(holder, "_fields", ()), "count", "index"):
        raise unknown_type(found)
    return getattr(holder, name)


def _call_of_named_tuple(holder: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(holder, name)(*[library.call(tuple, items) for items in arguments], **keywords)


def _of_number(number: Any, name: str) -> Any:
    if name not in ("item", "copy"):
        raise Unsupported(f"asks a number for .{name}", "Write a function such as int() or float() around it instead.")
    return values.direct(lambda: values.native(number) if name == "item" else number)


def _of_array(items: np.ndarray, name: str) -> Any:
    if name == "dtype":
        return values.dtype_of(items) if varies(items) else constant(items).dtype
    if name not in _OF_ARRAYS and not callable(getattr(items, name)):
        raise Unsupported(f"asks an array for .{name}", "Use its .shape, .T or .ravel(), or index it.")
    return getattr(items, name)


def _of_stored(items: Stored, name: str) -> Any:
    method = getattr(items.cls, name)
    if items.cls is list and name in _CHANGE_LENGTH and items.size <= growing.CAPACITY:
        current().promote([items])
    if name in _OF_ARRAYS:
        return items.seen_as(items.window.T) if name == "T" else getattr(items.window, name)
    if name == "dtype":
        return values.dtype_of(items)
    if items.cls is np.ndarray and name in arrays.METHODS:
        method = getattr(np, name)
    return functools.partial(method, items) if library.knows(method) else items.refuse()


def _of_deque(queue: Stored, name: str) -> Any:
    getattr(deque, name)  # for Python's own error
    if name == "maxlen":
        return queues.capacity(queue)
    if name not in queues.METHODS:
        queue.refuse()
    return values.direct(functools.partial(_call_of_deque, name, queue))


def _call_of_deque(name: str, queue: Stored, *arguments: Any) -> Any:
    return apply(functools.partial(queues.METHODS[name], queue), *arguments)
