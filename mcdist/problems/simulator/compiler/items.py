"""Reading and writing `container[key]`, where either may vary."""

import functools
import itertools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import numbers
from mcdist.problems.simulator.compiler.bounds import Bounds
from mcdist.problems.simulator.compiler.code import Unsupported, current
from mcdist.problems.simulator.compiler.numbers import Varying, both, cast, converted, fail_unless, kind_of, types_of
from mcdist.problems.simulator.compiler.values import (
    NOTHING,
    Live,
    Picked,
    apply,
    array,
    common_length,
    contains,
    each_case,
    equal,
    is_table,
    look_up,
    objects,
    own,
    pick,
    root_of,
    select,
    settle,
    truth,
    varies,
)

MAX_CASES = 64  # of a slice's end


def _position(key: Varying, container: Any, length: int) -> Any:
    if key.kind is bool and _is_array(container):
        raise Unsupported("indexes an array by a bool, which NumPy reads as a mask", "Write int() around it.")
    if key.kind is float:
        raise Unsupported("uses as an index a number that is sometimes a float", "Write int() around it.")
    key = cast(key, int)
    fail_unless(both(-length <= key, key < length), "has an index out of bounds")
    key = numbers.narrowed(key, Bounds(-length, length - 1))
    return numbers.narrowed(numbers.choose(key < 0, key + length, key), Bounds(0, length - 1))


def _is_array(value: Any) -> bool:
    return _is_array(value.options[0]) if isinstance(value, Picked) else isinstance(value, np.ndarray)


def item(container: Any, key: Any) -> Any:
    """container[key]. What it gives can be written to, if the original could."""
    key = settle(key)
    if isinstance(key, Picked):
        return each_case(lambda case: item(container, case), key)
    if _is_array(container) and isinstance(key, tuple) and all(map(kind_of, key)):
        return functools.reduce(item, key, container)
    if isinstance(container, Picked):
        return _item_of_picked(container, key)
    if isinstance(container, Live):
        return look_up(container, key)
    if not varies(key):
        found = container[_plain_key(key)]
        is_copy = isinstance(key, slice | list | np.ndarray) and root_of(found) is not root_of(container)
        return own(found) if is_copy else found
    if isinstance(container, Mapping):
        fail_unless(contains(container, key), "looks up a key that the dict lacks")
        return get(container, key, NOTHING)
    if not issubclass(type(container), tuple | list | np.ndarray | str | bytes | range):
        raise Unsupported(f"indexes a {type(container).__name__} by a number that varies (make it an array beforehand)")
    if isinstance(key, Varying):
        return pick(container, _position(key, container, len(container)))
    if _is_array(container) and isinstance(key, tuple) and isinstance(key[0], slice) and key[0] == slice(None):
        return array([item(row, key[1:]) for row in container])
    if _is_array(container) and isinstance(key, tuple) and kind_of(key[0]):
        return item(item(container, key[0]), key[1:])
    if isinstance(key, slice):
        return _slice(container, key)
    if _is_array(container) and not isinstance(key, tuple) and numbers.widest(*np.ravel(key)) is bool:
        return kept(container.ravel() if np.ndim(key) > 1 else container, np.ravel(key))
    if _is_array(container) and not isinstance(key, tuple):
        return array([item(container, position) for position in key])
    raise Unsupported("indexes an array in a way that has no compiled form")


def _slice(container: Any, key: slice) -> Any:
    """One case for each place where it may start or stop."""

    def cases(end: Any) -> Any:
        if not isinstance(end, Varying):
            return end
        end = cast(end, int)
        end = select(end < 0, end + len(container), end)
        return Picked(range(len(container) + 1), select(end < 0, 0, select(end > len(container), len(container), end)))

    if key.step not in (None, 1) or len(container) > MAX_CASES:
        raise Unsupported(f"takes a slice whose ends vary, with a step or from more than {MAX_CASES} items")
    return apply(lambda start, stop: item(container, slice(start, stop)), cases(key.start), cases(key.stop))


def kept(items: Any, flags: Any) -> Any:
    """The array of those items whose flag is set."""
    found: Any = ()
    for entry, flag in zip(items, flags, strict=True):
        found = settle(select(truth(flag), apply(operator.add, found, (entry,)), found))
    return apply(array, found)


def _plain_key(key: Any) -> Any:
    return np.array(key.tolist()) if isinstance(key, np.ndarray) else key


def _item_of_picked(picked: Picked, key: Any) -> Any:
    options, length = picked.options, common_length(picked.options)
    if length is None or not kind_of(key):
        if is_table(options):
            return item(settle(picked), key)
        return each_case(lambda option: item(option, key), picked)
    if not isinstance(key, Varying):
        return picked.column(key)
    joined = options.reshape(-1, *options.shape[2:]) if is_table(options) else itertools.chain(*options)
    return pick(joined, picked.index * length + _position(key, picked, length))


def get(mapping: Mapping[Any, Any], key: Any, default: Any = None) -> Any:
    if not varies(key):
        return mapping[key] if contains(mapping, key) else default
    options = list(mapping.values()) if default is NOTHING else [*mapping.values(), default]
    index: Any = len(options) - 1
    for place, known in enumerate(mapping):
        index = select(apply(equal, key, known), place, index)
    return pick(options, index) if isinstance(index, Varying) else options[index]


def mask_for_writing(container: Any) -> Any:
    """The lanes that a write must be kept to, or True if no others can see the container."""
    root = root_of(container)
    if id(root) not in current().owned:
        raise Unsupported("changes a dict, or a list or an array that is not its own")
    if id(root) in current().shared:
        raise Unsupported("writes to a list or an array that has two names in a loop or in the state (copy it first)")
    return True if current().owned[id(root)][1] is current().mask else current().mask


def set_item(container: Any, key: Any, value: Any) -> None:
    key = settle(key)
    if isinstance(container, Picked):
        each_case(lambda option: set_item(option, key, value), container)
        return
    mask = mask_for_writing(container)
    if isinstance(key, Picked):
        each_case(lambda case: set_item(container, case, value), key)
    elif isinstance(key, slice) and varies(key):
        raise Unsupported("assigns to a slice whose ends vary")
    elif isinstance(key, Varying):
        each_case(
            lambda k: set_item(container, k, value),
            Picked(range(len(container)), _position(key, container, len(container))),
        )
    elif isinstance(container, list):
        if isinstance(key, slice):
            raise Unsupported("assigns to a slice of a list")
        container[key] = select(mask, value, container[key])
    elif not varies(key):
        places = np.arange(container.size).reshape(container.shape)[_plain_key(key)]
        news = np.broadcast_to(objects(settle(value)), np.shape(places))
        for place, new in zip(np.ravel(places), news.flat, strict=True):
            _overwrite(container, place, mask, new)
    elif isinstance(key, tuple) and kind_of(key[0]):
        if len(key) == 1:
            set_item(container, key[0], value)
        else:
            set_item(item(container, key[0]), key[1:], value)
    elif isinstance(key, np.ndarray) and key.ndim == 1 and numbers.widest(*key) is int and kind_of(value):
        for position in key:
            set_item(container, position, value)
    elif np.shape(key) == container.shape and numbers.widest(*np.ravel(key)) is bool and kind_of(value):
        for place, flag in enumerate(np.ravel(key)):
            _overwrite(container, place, both(mask, flag), value)
    else:
        raise Unsupported("writes to a varying number of items of an array")


def _overwrite(container: np.ndarray, place: int, flag: Any, new: Any) -> None:
    old = container.flat[place]
    types = types_of(old)
    with numbers.only_where(flag):
        stored = [converted(new, each) for each in sorted(types, key=str)]
        for other in stored[1:]:
            numbers.fail_if(other != stored[0], "writes to an array that only sometimes holds floats (give it a dtype)")
        container.flat[place] = select(flag, numbers.labelled(stored[0], types), old)
