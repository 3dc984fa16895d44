"""Tuples, lists, arrays and dicts that hold varying numbers.

They are Python's own containers. An array that the traced code makes has the dtype `object`.
"""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import numbers, scalars
from mcdist.problems.simulator.compiler.bounds import INT64, UNKNOWN, Bounds, around_zero
from mcdist.problems.simulator.compiler.code import Dead, Unsupported, current
from mcdist.problems.simulator.compiler.numbers import (
    Varying,
    both,
    cast,
    compute,
    either,
    fail_unless,
    kind_of,
    labelled,
    types_of,
)
from mcdist.problems.simulator.index import NotAName

NOTHING: Any = object()  # stands where no lane will look
MAX_ITEMS = 1024  # in a list or array that is taken apart
_CONTAINERS = (tuple, list, np.ndarray)


class Live(np.ndarray):
    """A flat table of ours, which compiled code reads in place and unchecked. It may be changed between calls."""


class LoopState:
    """What a loop keeps on the stack. Two of them meet only on the way out of it, so either will do."""

    items: Any


@dataclass(eq=False)
class Picked:
    """In each lane, one of several things that are not numbers: rows of a table, say, or names."""

    options: Any
    index: Varying

    def column(self, key: int) -> Any:
        """self[key], where all options are sequences."""
        options = self.options
        return pick(options[:, key] if is_table(options) else [option[key] for option in options], self.index)


def direct(function: Any) -> Any:
    """Mark a function of ours that can itself be called on varying numbers."""
    function.takes_varying = True
    return function


def by_case(function: Any) -> Any:
    """Mark a function of ours whose last argument may have a different form in each lane. It is traced for each."""
    function.takes_cases = True
    return function


def is_sequence(value: Any) -> bool:
    return isinstance(value, _CONTAINERS) and getattr(value, "ndim", 1) > 0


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
    if isinstance(a, LoopState) and isinstance(b, LoopState):
        return True
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str | np.generic) and repr(a) == repr(b))


def root_of(container: Any) -> Any:
    return container.base if isinstance(container, np.ndarray) and container.base is not None else container


def own(container: Any) -> Any:
    """Note that a new list or array may be written to."""
    if isinstance(container, list) or (isinstance(container, np.ndarray) and container.dtype == object):
        root = root_of(container)
        current().owned.setdefault(id(root), (root, current().mask))
    return container


def references(value: Any) -> list[Any]:
    """The lists and arrays in a value, each as often as it is there in one lane."""
    if isinstance(value, Picked) and not is_table(value.options):
        cases = [references(option) for option in value.options]
        most = functools.reduce(operator.or_, [Counter(map(id, case)) for case in cases])
        by_id = {id(found): found for case in cases for found in case}
        return [by_id[key] for key in most.elements()]
    if isinstance(value, Picked):
        return references(value.options)
    if isinstance(value, np.ndarray):
        return [root_of(value)]
    if isinstance(value, LoopState):
        return references(value.items)
    if isinstance(value, dict):
        return references(tuple(value.values()))
    parts = [found for part in value for found in references(part)] if isinstance(value, tuple | list) else []
    return [value, *parts] if isinstance(value, list) else parts


def named_twice(value: Any) -> set[int]:
    """The ids of such lists and arrays."""
    return {key for key, count in Counter(map(id, references(value))).items() if count > 1}


def share(containers: list[Any]) -> None:
    """Refuse writes to these, which would not reach all their names."""
    current().shared |= {id(container): container for container in containers}


def objects(items: Any) -> np.ndarray:
    """A copy with the dtype `object`, in which a table's entries keep their type."""
    if is_table(items):
        return np.fromiter(items.flat, object).reshape(items.shape)
    if isinstance(items, tuple | list):
        items = [objects(part) if is_sequence(part) else part for part in items]
    return np.array(items, object)


def entries(items: Any) -> np.ndarray:
    """As `objects`, with the one type that NumPy would give them all."""
    made = objects(settle(items))
    if not is_table(items):
        numbers.widest(False, *made.flat)
        types = scalars.promoted(map(types_of, made.flat))
        for place in np.ndindex(made.shape):
            made[place] = labelled(made[place], types)
    return made


def array(items: Any) -> Any:
    """np.array(items), which may be written to."""
    made = entries(items).copy()
    if made.size > MAX_ITEMS:
        raise Unsupported(f"makes an array of more than {MAX_ITEMS:,} numbers")
    return own(made) if made.ndim else made.item()


@direct
def native(value: Any) -> Any:
    """Python's own number for one of NumPy's."""
    return labelled(value, frozenset(map(scalars.kind_of_type, types_of(value)))) if kind_of(value) else value


@direct
def always(classes: Any, value: Any) -> Any:
    """isinstance, for a number whose type may differ from lane to lane."""
    return apply(lambda case: all(issubclass(each, classes) for each in types_of(case)), value)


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


def look_up(table: np.ndarray, index: Any) -> Any:
    """table[index] of a flat table. Junk in idle lanes reads some entry."""
    if not kind_of(table[0]):
        return pick(table.tolist(), index)
    return labelled(_entry(table, index), types_of(table[0]))


def _entry(table: np.ndarray, index: Any) -> Any:
    kind = numbers.widest(table[0])
    if isinstance(table, Live):
        return _fetch(table, index, UNKNOWN if kind is float else around_zero(2**31 - 1))
    if table.tobytes() == table[:1].tobytes() * len(table):
        return table[0].item()
    if kind is float and len(table) <= 4:
        return _chain(table.tolist(), index)
    if kind is float:
        bounds = UNKNOWN if np.isnan(table).any() else Bounds(float(table.min()), float(table.max()))
        return _fetch(current().copy_of(table, float), index, bounds)
    bounds = Bounds(int(table.min()), int(table.max()))
    if not bounds.inside(INT64):
        raise Unsupported(numbers.OVERFLOW)
    width = (bounds.high - bounds.low).bit_length()
    if len(table) <= 2:
        return _chain(table.tolist(), index)
    if len(table) * width >= 63:
        return cast(_fetch(current().copy_of(table, np.int64), index, bounds), kind)
    packed = sum((entry - bounds.low) << (place * width) for place, entry in enumerate(table.tolist()))  # in one word
    shifted = compute("lshr", int, packed, numbers.narrowed(cast(index, int), Bounds(0, len(table) - 1)) * width)
    return cast(compute("add", int, shifted & (2**width - 1), bounds.low, bounds=bounds), kind)


def _fetch(table: np.ndarray, index: Any, bounds: Bounds) -> Varying:
    tables, kind = current().tables, float if table.dtype == float else int
    tables.append(table)
    place = compute("clamp", int, index, len(table) - 1)
    return numbers.emit("fetch", kind, place.register, bounds=bounds, detail=len(tables) - 1)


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
        return (
            _chain(options, index)
            if varies(options)
            else labelled(_entry(np.array(options), index), types_of(*options))
        )
    if all(isinstance(option, str) for option in options):
        names, codes = np.unique(options, return_inverse=True)
        return Picked(names.tolist(), _entry(codes, index)) if len(names) > 1 else options[0]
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


def common_length(options: Any) -> int | None:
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
        length, first = common_length(value.options), value.options[0]
        alike = is_table(value.options) or all(type(option) is type(first) for option in value.options)
        if is_sequence(first) and alike and length is not None:
            return _read_only(first, [settle(value.column(k)) for k in range(length)])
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
    except NotAName as error:
        raise Unsupported("takes an action for its name", f"{error}.") from None
    except Exception as error:
        fail_unless(False, f"does what compiled code cannot ({type(error).__name__})")
        raise Dead from None


def each_case(function: Callable[[Any], Any], picked: Picked) -> Any:
    """function(picked), by calling it on each option in that option's lanes."""
    result = NOTHING
    for place, option in enumerate(picked.options):
        flag = picked.index == place
        if flag is False:
            continue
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
    for number, other in ((a, b), (b, a)):
        if isinstance(number, Varying) and not varies(other) and not isinstance(other, np.ndarray):
            for each in number.types:
                operator.eq(each(1), other)  # an action refuses to be compared with a name
    return a == b


def contains(container: Any, value: Any) -> Any:
    if not varies(value) and not varies(container):
        return value in (list(container) if isinstance(container, Set | Mapping) else container)  # as `equal` would
    if isinstance(container, range) and container.step == 1 and kind_of(value) is int:
        return both(container.start <= value, value < container.stop)
    members = container.flat if isinstance(container, np.ndarray) else container
    return functools.reduce(either, [apply(equal, value, member) for member in members], False)
