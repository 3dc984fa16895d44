"""Reading and writing `container[key]`, where either may vary."""

import functools
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, both, cast, fail_unless, kind_of, types_of
from mcdist.compiler.code import Unreachable, Unsupported
from mcdist.compiler.containers import appending, long_items, mappings
from mcdist.compiler.containers.comparing import contains, equal_items, truth
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.values import (
    NOTHING,
    Picked,
    apart,
    apply,
    array,
    common_length,
    each_case,
    entries,
    flattened,
    look_up,
    may_be_stored,
    object_array,
    options,
    pick,
    rebuild,
    select,
    settle,
    varies,
)
from mcdist.compiler.known import InputTable, StandIn, is_a, is_table, unknown_type
from mcdist.compiler.storage import memory, positions, queues
from mcdist.compiler.storage.aliases import is_owned, mask_for_writing, own, root_of, snapshot
from mcdist.compiler.storage.positions import MAX_CASES
from mcdist.compiler.storage.stored import Stored

_BY_WHERE = "Write items[:] = np.where(mask, new, items), or a loop over the indices."


def _position(key: Varying, container: Any, length: int) -> Any:
    return positions.position(key, length, _is_array(container))


def _is_array(value: Any) -> bool:
    return any(is_a(case, np.ndarray) for case in options(value))


def _is_integer(key: Any) -> bool:
    """NumPy reads a constant bool as a mask, and one that varies is refused."""
    return isinstance(key, Varying) or kind_of(key) is int


def item(container: Any, key: Any) -> Any:
    """container[key]. What it gives can be written to, if the original could."""
    key = _settled_key(container, key)
    if isinstance(key, Picked):
        return each_case(lambda case: item(container, case), key)
    if isinstance(container, Picked):
        return _item_of_picked(container, key)
    if isinstance(container, Stored):
        return _item_of_stored(container, key)
    if isinstance(key, Stored):
        return _item_of_stored(memory.stored(container), key)
    if isinstance(container, InputTable):
        return look_up(container, key)
    if type(container) is Counter:
        return get(container, key, 0)
    if is_a(container, dict) and (type(container) is not defaultdict or varies(key)):
        return _entry(container, key)
    return _varying_item(container, key) if varies(key) else _constant_item(container, key)


def _entry(mapping: Any, key: Any) -> Any:
    is_there = contains(mapping, key)
    fail_unless(is_there, "looks up a key that the dict lacks")
    if is_there is False:
        raise Unreachable
    return get(mapping, key, NOTHING)


def _varying_item(container: Any, key: Any) -> Any:
    """Of a sequence that is not in memory, by a key that varies."""
    if not (is_a(container, tuple, list, np.ndarray) or type(container) in (str, np.str_, bytes, range)):
        raise unknown_type(container)
    if isinstance(key, Varying):
        return pick(container, _position(key, container, len(container)))
    if _has_a_window(container, key):
        return _window(container, key)
    if isinstance(key, slice):
        return _slice(len(container), key, functools.partial(item, container))
    if not _is_array(container):
        raise TypeError("an index must be an integer or a slice")
    return _item_by_axes(container, key) if is_a(key, tuple) else _items_listed(container, entries(key))


def _settled_key(container: Any, key: Any) -> Any:
    """A long array of positions or flags stays in memory, where the container can be there too."""
    key = settle(key)
    if isinstance(key, Stored) and (may_be_stored(container) or _takes_long_keys(container, key)):
        return key
    return flattened(key)


def _takes_long_keys(container: Any, key: Stored) -> bool:
    is_flat = is_a(container, np.ndarray) and container.ndim == 1 and memory.is_storable(container)
    return is_flat and memory.is_long(key) and not key.is_constant and long_items.is_listing(key, int)


def _item_of_stored(container: Stored, key: Any) -> Any:
    if container.cls is deque:
        return queues.item(container, key)
    if isinstance(key, slice) and varies(key) and not _has_a_window(container, key):
        return _slice(len(container), key, functools.partial(item, container))
    if long_items.gives_a_view(container, key):
        return long_items.item(container, key)
    if container.cls is list or is_a(key, tuple):
        container.refuse()
    if len(container.shape) == 1 and long_items.is_listing(key, int):
        return long_items.apart_if_short(long_items.items_listed(container, key))
    return apply(array, item(apart(container), apart(key)))


def _has_a_window(container: Any, key: Any) -> bool:
    """Whether the key begins with a slice of fixed length from a varying place."""
    first = key[0] if is_a(key, tuple) and key and is_table(container) else key
    count = positions.fixed_length(first) if isinstance(first, slice) else None
    return count is not None and positions.is_window(first, count, len(container))


def _window(container: Any, key: Any) -> Any:
    if is_table(container) and memory.is_storable(container):
        view = _item_of_stored(memory.stored(container), key)
        return view if memory.is_long(view) else apart(view)
    if is_a(container, list) and memory.is_storable(container) and len(types_of(*container)) == 1:
        return long_items.item(memory.stored(container), key)
    if not is_a(container, tuple, list, np.ndarray) or is_table(container):
        return _slice(len(container), key, functools.partial(item, container))
    count = positions.fixed_length(key) or 0
    start = positions.start_within(key, count, len(container))
    if is_a(container, np.ndarray):
        return each_case(lambda at: container[at : at + count], Picked(range(len(container) - count + 1), start))
    found = [pick(container, start + offset) for offset in range(count)]
    return own(found) if is_a(container, list) else tuple(found)


def _constant_item(container: Any, key: Any) -> Any:
    if isinstance(container, StandIn):
        raise unknown_type(container)
    found = container[constant(key)]
    if _is_array(container) and _is_array(found):
        is_copy = root_of(found) is not root_of(container)
        if not found.size and is_owned(container):
            return array(constant(rebuild(container, [])).reshape(found.shape))
        return own(found) if is_copy and is_owned(container) else found
    return own(found) if is_a(container, list) and isinstance(key, slice) else found


def _item_by_axes(container: np.ndarray, key: tuple[Any, ...]) -> Any:
    if len(key) == 1 or all(map(_is_integer, key)) or (len(key) == 2 and _is_integer(key[0])):
        return functools.reduce(item, key, container)
    if not all(_is_integer(part) or isinstance(part, slice) for part in key):
        raise Unsupported("indexes an array in a way that has no compiled form", "Index one axis at a time, in a loop.")
    if _is_integer(key[0]):
        return item(item(container, key[0]), key[1:])
    if is_table(container) and not varies(key[0]):  # which may be large, and whose views never change
        return snapshot(array([item(row, key[1:]) for row in container[key[0]]]), ())
    return _view_for_each_case(container, key)


def _view_for_each_case(container: np.ndarray, key: tuple[Any, ...]) -> Any:
    axis = next(axis for axis, part in enumerate(key) if varies(part))
    length, part = container.shape[axis], key[axis]

    def view(case: Any) -> Any:
        return item(container, (*key[:axis], case, *key[axis + 1 :]))

    if isinstance(part, slice):
        return _slice(length, part, view)
    return each_case(view, Picked(range(length), _position(part, container, length)))


def _items_listed(container: np.ndarray, key: np.ndarray) -> Any:
    """By a mask, or by an array of positions. Either gives a copy."""
    if numbers.widest(*key.flat) is not bool:
        return array([item(container, position) for position in key])
    if key.shape != container.shape[: key.ndim]:
        raise IndexError("the mask does not have the array's shape")
    return compressed(container.reshape(-1, *container.shape[key.ndim :]), key.ravel())


def _slice(length: int, key: slice, take: Callable[[slice], Any]) -> Any:
    """One case for each place where it may start or stop."""

    def cases(end: Any) -> Any:
        if not isinstance(end, Varying):
            return end
        if end.kind is float:
            raise Unsupported("slices by a number that is sometimes a float", "Write int() around it.")
        end = cast(end, int)
        end = select(end < 0, end + length, end)
        end = select(end < 0, 0, select(end > length, length, end))
        return Picked(range(length + 1), end) if isinstance(end, Varying) else end

    if varies(key.step) or key.step not in (None, 1) or length > MAX_CASES:
        raise positions.no_slice()
    if count := positions.fixed_length(key):  # then one case for each start is enough
        starts, start = range(-length - count, length + 1), cast(key.start, int)
        place = select(start < starts[0], 0, select(start > length, len(starts) - 1, start - starts[0]))
        return apply(lambda at: take(slice(at, at + count)), Picked(starts, place) if varies(place) else starts[place])
    return apply(lambda start, stop: take(slice(start, stop)), cases(key.start), cases(key.stop))


def compressed(items: np.ndarray, flags: Any) -> Any:
    """The array of those items whose flag is set."""
    found: Any = ()
    for entry, flag in zip(items, flags, strict=True):
        found = settle(appending.as_prefixes(select(truth(flag), appending.joined(found, (entry,)), found)))
    return apply(rebuild, items, found)


def _item_of_picked(picked: Picked, key: Any) -> Any:
    rows, length = picked.options, common_length(picked.options)
    if is_table(rows) and is_a(key, tuple) and key and _is_integer(key[0]):
        if len(key) <= 2 or all(_is_integer(part) or isinstance(part, slice) for part in key):
            return item(item(picked, key[0]), key[1:]) if key[1:] else item(picked, key[0])
    if length is None or not _is_integer(key):
        if is_table(rows):
            return item(settle(picked), key)
        return each_case(lambda option: item(option, key), picked)
    if not isinstance(key, Varying):
        return picked.column(key)
    joined = rows.reshape(-1, *rows.shape[2:]) if is_table(rows) else [*itertools.chain(*rows)]
    return pick(joined, picked.index * length + _position(key, picked, length))


def get(mapping: Any, key: Any, default: Any = None) -> Any:
    if not varies(key):
        return default if contains(mapping, key) is False else mappings.value_of(mapping[key], default)
    if contains(mapping, key) is False:
        return default
    mapping = mappings.whole(mapping)
    choices = list(mapping.values()) if default is NOTHING else [*mapping.values(), default]
    index: Any = len(choices) - 1
    for place, known in enumerate(mapping):
        index = select(equal_items(key, known), place, index)
    return pick(choices, index) if isinstance(index, Varying) else choices[index]


def set_item(container: Any, key: Any, value: Any) -> None:
    key = settle(key) if may_be_stored(container) else flattened(key)
    if isinstance(container, Picked):
        each_case(lambda option: set_item(option, key, value), container)
        return
    if is_table(container) and not container.size:
        return
    mask = mask_for_writing(container)
    if isinstance(key, Picked):
        each_case(lambda case: set_item(container, case, value), key)
    elif isinstance(container, Stored):
        apply(long_items.set_item, container, key, value)
    elif type(container) is dict:
        _set_entry(container, key, value)
    elif isinstance(key, Varying):
        places = Picked(range(len(container)), _position(key, container, len(container)))
        each_case(lambda place: set_item(container, place, value), places)
    elif isinstance(container, list):
        if isinstance(key, slice):
            raise Unsupported("assigns to a slice of a list", "Assign item by item, or make the list an array.")
        container[key] = select(mask, value, container[key])
    else:
        apply(_set_in_array, container, key, flattened(value))


def _set_entry(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    if not varies(key):
        mappings.put(mapping, key, value)
        return
    fail_unless(contains(mapping, key), "adds a key that varies to a dict (give the dict all its keys at first)")
    for known in list(mapping):
        with numbers.only_where(equal_items(key, known)):
            mappings.put(mapping, known, value)


def _set_in_array(container: np.ndarray, key: Any, value: Any) -> None:
    mask = mask_for_writing(container)
    if varies(key):
        _set_varying_items(container, key, value, mask)
    else:
        places = np.arange(container.size).reshape(container.shape)[constant(key)]
        news = np.broadcast_to(object_array(value), np.shape(places))
        for place, new in zip(np.ravel(places), news.flat, strict=True):
            _overwrite(container, place, mask, new)


def _set_varying_items(container: np.ndarray, key: Any, value: Any, mask: Any) -> None:
    if is_a(key, tuple) and _is_integer(key[0]) and (len(key) <= 2 or all(map(_is_integer, key))):
        set_item(functools.reduce(item, key[:-1], container), key[-1], value)
    elif is_a(key, tuple) and all(_is_integer(part) or isinstance(part, slice) for part in key):
        set_item(item(container, key), ..., value)
    elif not is_a(key, list, np.ndarray) or not kind_of(value):
        raise Unsupported("writes to a varying number of items of an array", _BY_WHERE)
    elif numbers.widest(*(key := entries(key)).flat) is not bool:
        for position in key.flat:
            set_item(container, position, value)
    elif key.shape == container.shape:
        for place, flag in enumerate(key.flat):
            _overwrite(container, place, both(mask, flag), value)
    else:
        raise Unsupported("writes to a varying number of items of an array", _BY_WHERE)


def _overwrite(container: np.ndarray, place: int, flag: Any, new: Any) -> None:
    old = container.flat[place]
    with numbers.only_where(flag):
        container.flat[place] = select(flag, numbers.held_as(new, types_of(old)), old)
