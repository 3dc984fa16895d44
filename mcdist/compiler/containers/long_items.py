"""Reading and writing `container[key]`, for a container that is in memory."""

import dataclasses
import operator
from collections import deque
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers, scalars
from mcdist.compiler.arithmetic.numbers import Varying, kind_of, types_of
from mcdist.compiler.code import Unreachable
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.values import Picked, array, entries, varies
from mcdist.compiler.known import is_a, is_table
from mcdist.compiler.storage import memory, positions, queues
from mcdist.compiler.storage.aliases import mask_for_writing, own
from mcdist.compiler.storage.stored import Stored, is_stored, plus
from mcdist.compiler.storage.sweeps import each_place


def as_array(items: Any) -> Stored:
    """To be read only: any numbers that NumPy would take as an array, in memory."""
    if isinstance(items, Picked):  # a row of a table
        rows = memory.stored(items.options)
        return rows.seen_as(rows.window[0], items.index * rows.window.strides[0])
    if not isinstance(items, Stored):
        items = entries(items) if varies(items) else np.asarray(constant(items))
        if not memory.is_storable(items):
            raise TypeError("an array of numbers was expected")
        return memory.stored(items)
    if items.cls is deque:
        items.refuse()
    if items.cls is np.ndarray:
        return items
    buffer = dataclasses.replace(items.buffer, types=scalars.in_numpy(items.buffer.types))
    return Stored(np.ndarray, buffer, items.window, items.shift)


def apart_if_short(made: Stored) -> Any:
    """A new array, which leaves memory unless it is long."""
    return made if memory.is_long(made) else array(made)


def _is_basic(part: Any) -> bool:
    if isinstance(part, slice):
        return not varies(part) or positions.fixed_length(part) is not None
    return isinstance(part, Varying) or kind_of(part) is int or part is None or part is Ellipsis


def gives_a_view(container: Stored, key: Any) -> bool:
    """Whether the key is integers and slices of fixed length. A view may have no axes, and be a number."""
    if container.cls is list:
        return bool(kind_of(key)) or (isinstance(key, slice) and _is_basic(key))
    return all(map(_is_basic, key if is_a(key, tuple) else [key]))


def _view(container: Stored, key: Any) -> Stored:
    parts, shift = list(key) if is_a(key, tuple) else [key], 0
    if container.cls is list and kind_of(key) and not isinstance(key, Varying):
        parts = [operator.index(key)]
    if varies(parts) and any(part is None or part is Ellipsis for part in parts):
        container.refuse()
    for axis, part in enumerate(parts):
        if varies(part):
            start, parts[axis] = _start(container, container.shape[axis], part)
            shift = plus(shift, start * container.window.strides[axis])
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)  # so that NumPy gives a view, even of one number
    return container.seen_as(container.window[tuple(parts)], shift)


def _start(container: Stored, length: int, part: Any) -> tuple[Any, Any]:
    """Where a varying index or slice starts, and what it would be if that were 0."""
    if isinstance(part, Varying):
        start = positions.position(part, length, container.cls is np.ndarray)
    else:
        count = positions.fixed_length(part) or 0
        if not positions.is_window(part, count, length):
            container.refuse()
        start = positions.start_within(part, count, length)
        length -= count - 1
    if length <= 0:
        raise Unreachable
    return start, 0 if isinstance(part, Varying) else slice(count)


def item(container: Stored, key: Any) -> Any:
    """For a key that gives a view."""
    view = _view(container, key)
    if not view.shape:
        return memory.read(view.buffer, view.address())
    if container.cls is np.ndarray:
        return view
    return memory.copy_of(view) if memory.is_long(view) else own(list(memory.taken_apart(view)))


def is_listing(key: Any, kind: type) -> bool:
    """Whether it is a list or an array of positions, for `int`, or a mask, for `bool`."""
    if is_stored(key, list, np.ndarray) or is_table(key):
        types = key.buffer.types if isinstance(key, Stored) else [key.dtype.type]
        return key.size > 0 and set(map(scalars.kind_of_type, types)) == {kind}
    return is_a(key, list, np.ndarray) and len(key) > 0 and set(map(kind_of, entries(key).flat)) == {kind}


def _listed_address(container: Stored, index: Any) -> Any:
    return container.address(positions.position(index, len(container)))


def items_listed(container: Stored, key: Any) -> Stored:
    """Of a flat array, by positions."""
    key = as_array(key)
    return memory.computed(key.shape, lambda at: memory.read(container.buffer, _listed_address(container, at)), key)


def set_item(container: Stored, key: Any, value: Any) -> None:
    if container.cls is deque:
        queues.set_item(container, key, value)
    elif container.cls is list and not kind_of(key):
        container.refuse()
    elif container.cls is list:
        address = _view(container, key).address()
        memory.writer(container, types_of(value))(address, value)
    elif gives_a_view(container, key):
        assign(_view(container, key), value)
    elif is_listing(key, bool) and kind_of(value) and as_array(key).shape == container.shape:
        _set_flagged(container, _apart_from(container, key), value)
    elif is_listing(key, int) and len(container.shape) == 1:
        _set_listed(container, _apart_from(container, key), value)
    else:
        container.refuse()


def _apart_from(target: Stored, value: Any) -> Stored:
    """As an array that no write to the target changes."""
    source = as_array(value)
    overlaps = source.buffer.region is not None and source.buffer.region == target.buffer.region
    if overlaps:
        return memory.copy_of(source)
    return dataclasses.replace(source, buffer=dataclasses.replace(source.buffer))  # the target's may yet get a region


def assign(target: Stored, value: Any) -> None:
    """target[...] = value"""
    if kind_of(value):
        write = memory.writer(target, types_of(value))
        if target.shape:
            each_place([target], lambda at: write(at[0], value))
        else:
            write(target.address(), value)
        return
    source = _apart_from(target, value)
    write = memory.writer(target, source.buffer.types)
    if (source.shape, source.buffer.types) == (target.shape, target.buffer.types):
        memory.copy_into(target, source, mask_for_writing(target))
    else:
        each_place([target, source], lambda at: write(at[0], memory.read(source.buffer, at[1])))


def _set_flagged(target: Stored, flags: Stored, number: Any) -> None:
    write = memory.writer(target, types_of(number))

    def write_if_flagged(addresses: list[Any]) -> None:
        with numbers.only_where(memory.read(flags.buffer, addresses[1])):
            write(addresses[0], number)

    each_place([target, flags], write_if_flagged)


def _set_listed(target: Stored, indices: Stored, value: Any) -> None:
    source = _apart_from(target, [value] if kind_of(value) else value)
    write = memory.writer(target, source.buffer.types)

    def write_one(addresses: list[Any]) -> None:
        index = memory.read(indices.buffer, addresses[0])
        write(_listed_address(target, index), memory.read(source.buffer, addresses[1]))

    each_place([indices, source], write_one)
