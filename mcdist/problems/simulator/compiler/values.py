"""Tuples, lists, arrays and dicts that hold varying numbers, or are indexed by them.

They are Python's own containers. An array that the traced code makes has the dtype `object`.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import numbers
from mcdist.problems.simulator.compiler.code import LANES, Dead, Unsupported, current
from mcdist.problems.simulator.compiler.numbers import Varying, both, cast, either, fail_unless, kind_of, vector

NOTHING: Any = object()  # stands where no lane will look
MAX_ITEMS = 1024  # in a list or array that is taken apart
MAX_CASES = 64  # of a slice's end


class Live(np.ndarray):
    """A flat table of ours, which compiled code reads in place and unchecked. It may be changed between calls."""


@dataclass(eq=False)
class Picked:
    """In each lane, one of several things that are not numbers: rows of a table, say, or names."""

    options: Any
    index: Varying


def direct(function: Any) -> Any:
    """Mark a function of ours that can itself be called on varying numbers."""
    function.takes_varying = True
    return function


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_table(value: Any) -> bool:
    """Whether it is an array of constants that was made outside the traced code."""
    return isinstance(value, np.ndarray) and value.dtype != object


def varies(value: Any) -> bool:
    if isinstance(value, Varying | Picked):
        return True
    if isinstance(value, slice):
        return varies((value.start, value.stop, value.step))
    if isinstance(value, dict):
        return any(map(varies, value.values()))
    return is_sequence(value) and not is_table(value) and any(map(varies, value))


def same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b))


def _root(container: Any) -> Any:
    return container.base if isinstance(container, np.ndarray) and container.base is not None else container


def own(container: Any) -> Any:
    """Note that a new list or array may be written to."""
    if isinstance(container, list) or (isinstance(container, np.ndarray) and container.dtype == object):
        root = _root(container)
        current().owned.setdefault(id(root), (root, current().mask))
    return container


def array(items: Any, kind: type | None = None) -> np.ndarray:
    """A new array, whose numbers are all of one kind."""
    made = np.array(settle(items), object)
    if made.size > MAX_ITEMS:
        raise Unsupported(f"makes an array of more than {MAX_ITEMS:,} numbers")
    kind = kind or numbers.widest(False, *made.flat)
    for place in np.ndindex(made.shape):
        made[place] = cast(made[place], kind)
    return own(made) if made.ndim else made.item()


def rebuild(like: Any, items: Sequence[Any]) -> Any:
    if isinstance(like, np.ndarray):
        return array(items)
    if isinstance(like, list):
        return own(list(items))
    return like._make(items) if hasattr(like, "_make") else tuple(items)


def _read_only(like: Any, items: Sequence[Any]) -> Any:
    """A copy that stands for other containers, which a write to it would not reach."""
    copy = rebuild(like, items)
    current().owned.pop(id(copy), None)
    return copy


def look_up(table: np.ndarray, index: Varying) -> Any:
    """table[index] of a flat table. Junk in idle lanes reads the last entry."""
    kind = kind_of(table[0])
    if kind is None:
        return pick(table.tolist(), index)
    bound = 2**32
    if not isinstance(table, Live):
        if (table == table[0]).all():
            return table[0].item()
        if len(table) <= 4:
            return _chain(table.tolist(), index)
        if kind is not float:
            low, high = int(table.min()), int(table.max())
            bound, width = max(-low, high), (high - low).bit_length()
            if len(table) * width < 63:
                packed = sum((entry - low) << (place * width) for place, entry in enumerate(table.tolist()))
                shift = numbers.intrinsic("umin", int, numbers.instruction("mul", int, index, width), 63)
                entry = numbers.instruction("and", int, numbers.instruction("lshr", int, packed, shift), 2**width - 1)
                return cast(numbers.instruction("add", int, entry, low, bound), kind)
            numbers.operand(bound, int)
        table = table.astype(float if kind is float else np.int64)
    return cast(_gather(table, index, bound), kind)


def _gather(table: np.ndarray, index: Varying, bound: int) -> Varying:
    code, element = current(), {"float64": "double", "int64": "i64", "int32": "i32"}[table.dtype.name]
    index, start = numbers.intrinsic("umin", int, index, len(table) - 1), code.address_of(table)
    result, name, places = f"<{LANES} x {element}>", "poison", code.allocate(vector(int))
    code.lines.append(f"store volatile {vector(int)} {index.name}, ptr {places}")
    for lane in range(LANES):
        place = code.emit(f"load volatile i64, ptr {code.emit(f'getelementptr i64, ptr {places}, i64 {lane}')}")
        entry = code.emit(f"load {element}, ptr {code.emit(f'getelementptr {element}, ptr {start}, i64 {place}')}")
        name = code.emit(f"insertelement {result} {name}, {element} {entry}, i32 {lane}")
    return Varying(float if element == "double" else int, name, bound)


def _chain(options: Sequence[Any], index: Varying) -> Any:
    result = NOTHING
    for place, option in enumerate(options):
        result = select(index == place, option, result)
    return result


def pick(options: Any, index: Varying) -> Any:
    """options[index], for an index that is in range."""
    if is_table(options):
        return look_up(options, index) if options.ndim == 1 else Picked(options, index)
    options = list(options)
    if all(map(kind_of, options)):
        return _chain(options, index) if varies(options) else look_up(np.array(options), index)
    if all(isinstance(option, str) for option in options):
        names, codes = np.unique(options, return_inverse=True)
        return Picked(names.tolist(), look_up(codes, index)) if len(names) > 1 else options[0]
    if any(isinstance(option, Picked) or option is NOTHING for option in options):
        return _chain(options, index)
    return Picked(options, index)


def select(flag: Any, yes: Any, no: Any) -> Any:
    """`yes if flag else no`, for anything."""
    if not isinstance(flag, Varying):
        return yes if flag else no
    if no is NOTHING or same(yes, no):
        return yes
    if yes is NOTHING:
        return no
    if kind_of(yes) and kind_of(no):
        return numbers.choose(flag, yes, no)
    if isinstance(yes, tuple) and type(yes) is type(no) and len(yes) == len(no):
        return rebuild(yes, [select(flag, a, b) for a, b in zip(yes, no, strict=True)])
    return Picked([no, yes], cast(flag, int))


def _common_length(options: Any) -> int | None:
    if is_table(options):
        return int(options.shape[1])
    lengths = {len(option) if is_sequence(option) or isinstance(option, str) else None for option in options}
    return lengths.pop() if len(lengths) == 1 else None


def _cases(value: Any, flag: Any = True) -> list[tuple[Any, Any]]:
    """Each thing that a value may be, with the lanes in which it is."""
    if not isinstance(value, Picked):
        return [(flag, value)]
    flags = [both(flag, value.index == place) for place in range(len(value.options))]
    return [case for option, here in zip(value.options, flags, strict=True) for case in _cases(option, here)]


def _one_for_each_length(picked: Picked) -> Any:
    cases = _cases(picked)
    if not all(is_sequence(option) and type(option) is type(cases[0][1]) for _, option in cases):
        return picked
    merged: dict[int, tuple[Any, ...]] = {}
    index: Any = 0
    for flag, option in cases:
        merged[len(option)] = select(flag, tuple(option), merged.get(len(option), NOTHING))
        index = select(flag, list(merged).index(len(option)), index)
    options = [_read_only(cases[0][1], settle(items)) for items in merged.values()]
    return Picked(options, index) if len(options) > 1 else options[0]


def settle(value: Any) -> Any:
    """For reading only: a pick among sequences becomes a sequence of picks, at any depth."""
    if isinstance(value, Picked):
        length, first = _common_length(value.options), value.options[0]
        if is_sequence(first) and length is not None:
            return _read_only(first, [settle(item(value, k)) for k in range(length)])
        return _one_for_each_length(value)
    if isinstance(value, tuple | list):
        items = [settle(part) for part in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return _read_only(value, items)
    return value


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """An error that Python would raise is a fault only if some lane gets this far."""
    try:
        return function(*arguments)
    except (Unsupported, Dead):
        raise
    except Exception as error:
        fail_unless(False, f"does what compiled code cannot ({type(error).__name__})")
        raise Dead from None


def each_case(function: Callable[[Any], Any], picked: Picked) -> Any:
    """function(picked), by calling it on each option in that option's lanes."""
    result = NOTHING
    for place, option in enumerate(picked.options):
        flag = picked.index == place
        try:
            with numbers.only_where(flag):
                case = each_case(function, option) if isinstance(option, Picked) else attempt(function, option)
        except Dead:
            continue
        result = select(flag, case, result)
    if result is NOTHING:
        raise Dead
    return result


def apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that only reads its arguments, and knows nothing of picks."""
    settled = [settle(argument) for argument in arguments]
    for place, argument in enumerate(settled):
        if isinstance(argument, Picked):
            before, after = settled[:place], settled[place + 1 :]
            return each_case(lambda case: apply(function, *before, case, *after), argument)  # noqa: B023
    return function(*settled)


def truth(value: Any) -> Any:
    if isinstance(value, Picked):
        return each_case(truth, value)
    return cast(value, bool)


def equal(a: Any, b: Any) -> Any:
    if isinstance(a, tuple | list) and isinstance(b, tuple if isinstance(a, tuple) else list) and len(a) == len(b):
        return functools.reduce(both, [apply(equal, x, y) for x, y in zip(a, b, strict=True)], True)
    return a == b


def contains(container: Any, value: Any) -> Any:
    if not varies(value) and not varies(container):
        return value in container
    if isinstance(container, range) and container.step == 1 and kind_of(value) is int:
        return both(container.start <= value, value < container.stop)
    members = container.flat if isinstance(container, np.ndarray) else container
    return functools.reduce(either, [apply(equal, value, member) for member in members], False)


def _position(key: Varying, length: int) -> Any:
    if key.kind is float:
        raise Unsupported("uses as an index a number that is sometimes a float", "Write int() around it.")
    position = numbers.choose(key < 0, numbers.instruction("add", int, key, length), key)
    fail_unless(numbers.instruction("icmp ult", int, position, length), "has an index out of bounds")
    return Varying(int, position.name, length)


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
    if not varies(key):
        found = container[_plain_key(key)]
        return (
            own(found) if isinstance(key, slice | list | np.ndarray) and _root(found) is not _root(container) else found
        )
    if isinstance(container, Mapping):
        fail_unless(contains(container, key), "looks up a key that the dict lacks")
        return get(container, key, NOTHING)
    if isinstance(container, Live):
        return look_up(container, key)
    if isinstance(key, Varying):
        return pick(container, _position(key, len(container)))
    if _is_array(container) and isinstance(key, tuple) and key[0] == slice(None):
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
    options, length = picked.options, _common_length(picked.options)
    if length is None or not kind_of(key):
        if is_table(options):
            return item(settle(picked), key)
        return each_case(lambda option: item(option, key), picked)
    if not isinstance(key, Varying):
        return pick(options[:, key] if is_table(options) else [option[key] for option in options], picked.index)
    joined = options.reshape(-1, *options.shape[2:]) if is_table(options) else itertools.chain(*options)
    return pick(joined, picked.index * length + _position(key, length))


def get(mapping: Mapping[Any, Any], key: Any, default: Any = None) -> Any:
    if not varies(key):
        return mapping.get(key, default)
    options = list(mapping.values()) if default is NOTHING else [*mapping.values(), default]
    index: Any = len(options) - 1
    for place, known in enumerate(mapping):
        index = select(apply(equal, key, known), place, index)
    return pick(options, index) if isinstance(index, Varying) else options[index]


def mask_for_writing(container: Any) -> Any:
    """The lanes that a write must be kept to, or True if no others can see the container."""
    root = _root(container)
    if id(root) not in current().owned:
        raise Unsupported("changes a dict, or a list or an array that is not its own")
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
            lambda k: set_item(container, k, value), Picked(range(len(container)), _position(key, len(container)))
        )
    elif isinstance(container, list):
        if isinstance(key, slice):
            raise Unsupported("assigns to a slice of a list")
        container[key] = select(mask, value, container[key])
    elif not varies(key):
        places = np.arange(container.size).reshape(container.shape)[_plain_key(key)]
        news = np.broadcast_to(np.array(settle(value), object), np.shape(places))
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
    with numbers.only_where(flag):
        container.flat[place] = select(flag, cast(new, numbers.widest(old)), old)
