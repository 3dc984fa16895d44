"""Tuples, lists, arrays and dicts that hold varying numbers, and values that are another thing in each lane.

The containers are Python's own. An array that the traced code makes has the dtype `object`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import lookups, numbers, scalars
from mcdist.compiler.arithmetic.numbers import Varying, both, cast, kind_of, labelled, types_of
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.code import MAX_ITEMS, CompilerFault, Crash, Misuse, Unreachable, Unsupported, current
from mcdist.compiler.growth import Retrace
from mcdist.compiler.known import (
    DICT_VIEWS,
    Instance,
    StandIn,
    class_of,
    fields_of,
    is_a,
    is_record,
    is_sequence,
    is_table,
    unknown_type,
)
from mcdist.compiler.storage import memory, moves
from mcdist.compiler.storage.aliases import OneOf, is_owned, own, snapshot
from mcdist.compiler.storage.stored import Stored

NOTHING: Any = object()  # stands where no lane will look
_PYTHONS_NUMBERS = (bool, int, float)
_PYTHONS_ERRORS = (ArithmeticError, AttributeError, ImportError, LookupError, NameError, TypeError, ValueError)


class LoopState(StandIn):
    """What a loop keeps on the stack. Two of them meet only on the way out of it, so either will do."""


@dataclass(eq=False)
class Picked(OneOf):
    """In each lane, one of several things that are not numbers: rows of a table, say, or names."""

    options: Any
    index: Varying

    def held(self) -> tuple[Any, ...]:
        return (self.options,) if is_table(self.options) else tuple(self.options)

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


def varies(value: Any) -> bool:
    if isinstance(value, Varying | StandIn):
        return True
    if type(value) is slice:
        return varies((value.start, value.stop, value.step))
    if type(value) is dict or type(value) in DICT_VIEWS:
        return any(map(varies, value.values() if type(value) is dict else value))
    return is_sequence(value) and not is_table(value) and any(map(varies, value))


def same(a: Any, b: Any) -> bool:
    if a is b or (isinstance(a, LoopState) and isinstance(b, LoopState)):
        return True
    is_constant = type(a) is str or (kind_of(a) is not None and not isinstance(a, Varying))
    return is_constant and type(a) is type(b) and repr(a) == repr(b) and bool(a == b or a != a)


def apart(value: Any) -> Any:
    """For reading only: what is in memory, as a list or an array of its numbers."""
    return memory.taken_apart(value) if isinstance(value, Stored) else value


def object_array(items: Any) -> np.ndarray:
    """A copy with the dtype `object`, in which a table's entries keep their type."""
    items = apart(items)
    if is_table(items):
        return np.fromiter(items.flat, object).reshape(items.shape)
    if is_a(items, tuple, list) or type(items) is range:
        items = [part if kind_of(part) else object_array(part) for part in items]
    elif not (kind_of(items) or is_a(items, np.ndarray)):
        raise TypeError(f"a {type(items).__name__} is no number")
    return np.array(items, object)


def entries(items: Any) -> np.ndarray:
    """As `object_array`, with the one type that NumPy would give them all."""
    items = flattened(items)
    made = object_array(items)
    numbers.widest(False, *made.flat)
    if not is_table(items):
        types = scalars.promoted(map(types_of, made.flat))
        for place in np.ndindex(made.shape):
            made[place] = labelled(made[place], types)
    return made


def dtype_of(items: np.ndarray | Stored) -> np.dtype[Any]:
    if isinstance(items, Stored):
        return items.dtype
    if is_table(items) or not items.size:
        return items.dtype if is_table(items) else np.dtype(float)
    return np.dtype(scalars.widest_type(scalars.promoted(map(types_of, items.flat))))


def array(items: Any) -> Any:
    """np.array(items), which may be written to."""
    made = entries(items).copy()
    if made.size > MAX_ITEMS:
        raise Unsupported(f"makes an array of more than {MAX_ITEMS:,} numbers")
    if not made.size:  # which has no entry to tell its type by
        return np.empty(made.shape, items.dtype if is_table(items) else float)
    return own(made) if made.ndim else made.item()


@direct
def native(value: Any) -> Any:
    """Python's own number for one of NumPy's."""
    if type(value) in _PYTHONS_NUMBERS:  # as in every step of a simulator that is not compiled
        return value
    return labelled(value, frozenset(map(scalars.kind_of_type, types_of(value)))) if kind_of(value) else value


@direct
def known_within(number: Any, low: float, high: float) -> Any:
    """The same number. It tells the compiler of bounds it cannot see, as through a loop, a series or an input table."""
    return numbers.narrowed(number, Bounds(low, high))


@direct
def always(classes: Any, value: Any) -> Any:
    """isinstance, for a number whose type may differ from lane to lane."""
    if type(value) in _PYTHONS_NUMBERS:
        return isinstance(value, classes)
    return apply(lambda case: all(issubclass(each, classes) for each in types_of(case)), value)


def members(value: Any) -> list[Any]:
    """The items of a sequence, or the values of a record."""
    return list(fields_of(value).values() if is_record(value) else value)


def outline(value: Any) -> Any:
    """What two sequences or records must share, to be merged member by member. None for anything else."""
    if is_record(value):
        return class_of(value), [(type(key), key) for key in fields_of(value)]
    return (type(value), len(value)) if is_sequence(value) else None


def rebuild(like: Any, items: Sequence[Any]) -> Any:
    """A sequence or a record of the same kind, with these members."""
    if is_record(like):
        fields = own(dict(zip(fields_of(like), items, strict=True)))
        return Instance(like.cls, fields) if isinstance(like, Instance) else fields
    if isinstance(like, np.ndarray):
        return array(items) if len(items) else np.empty((0, *like.shape[1:]), dtype_of(like))
    return own(list(items)) if isinstance(like, list) else tuple.__new__(type(like), items)


def look_up(table: np.ndarray, index: Any) -> Any:
    """table[index] of a flat table."""
    if table.dtype.kind in "US":
        return pick(table.tolist(), index)
    if not kind_of(table[0]):
        raise unknown_type(table[0])
    return labelled(lookups.entry(table, index), types_of(table[0]))


def _chain(options: Sequence[Any], index: Varying) -> Any:
    result = NOTHING
    for place, option in enumerate(options):
        result = select(index == place, option, result)
    return result


def pick(options: Any, index: Varying) -> Any:
    """options[index], for an index that is in range."""
    if not len(options):
        raise Unreachable
    if is_table(options):
        return look_up(options, index) if options.ndim == 1 else Picked(options, index)
    options = list(options)
    if all(map(kind_of, options)):
        if varies(options) or not numbers.are_exact(options):
            return _chain(options, index)
        kind = numbers.widest(*options)
        return labelled(lookups.entry(np.array([kind(option) for option in options]), index), types_of(*options))
    if all(type(option) is str for option in options):
        codes = {name: code for code, name in enumerate(dict.fromkeys(options))}
        code = lookups.entry(np.array([codes[name] for name in options]), index)
        return Picked(list(codes), code) if isinstance(code, Varying) else list(codes)[code]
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
    if is_a(yes, tuple) and type(yes) is type(no) and len(yes) == len(no):
        return rebuild(yes, [select(flag, a, b) for a, b in zip(yes, no, strict=True)])
    if not set(map(id, _held_by(yes))).isdisjoint(map(id, _held_by(no))):
        return _one_pick(flag, yes, no)
    return Picked([no, yes], cast(flag, int))


def _is_of_a_list(value: Any) -> bool:
    return isinstance(value, Picked) and type(value.options) is list


def _held_by(value: Any) -> list[Any]:
    return [each for option in value.options for each in _held_by(option)] if _is_of_a_list(value) else [value]


def _one_pick(flag: Varying, yes: Any, no: Any) -> Any:
    """With each option once. Picks among picks of the same things would double in size with each swap."""
    distinct = {id(each): each for each in (*_held_by(no), *_held_by(yes))}
    places = {key: place for place, key in enumerate(distinct)}

    def place_of(value: Any) -> Any:
        if not _is_of_a_list(value):
            return places[id(value)]
        found = [place_of(option) for option in value.options]
        return value.index if not varies(found) and found == [*range(len(found))] else pick(found, value.index)

    held = list(distinct.values())
    index = select(flag, place_of(yes), place_of(no))
    return Picked(held, index) if isinstance(index, Varying) else held[index]


def options(value: Any) -> list[Any]:
    """All that it may be. A table stands for its rows."""
    return [each for case in value.held() for each in options(case)] if isinstance(value, Picked) else [value]


def may_be_stored(value: Any) -> bool:
    return any(isinstance(each, Stored) for each in options(value))


def stored_cases(value: Any) -> moves.Cases | None:
    """As lists or arrays in memory, if each thing that the value may be can be one."""
    cases = cases_of(value)
    if not all(memory.is_storable(option) for _, option in cases):
        return None
    return [(flag, memory.stored(option)) for flag, option in cases if flag is not False]


def common_length(options: Any) -> int | None:
    if is_table(options):
        return int(options.shape[1])
    lengths = {len(option) if is_sequence(option) or type(option) is str else None for option in options}
    return lengths.pop() if len(lengths) == 1 else None


def has_several_lengths(value: Any) -> bool:
    """Whether it is a pick among things that are not all sequences of one length."""
    return isinstance(value, Picked) and common_length(value.options) is None


def cases_of(value: Any, flag: Any = True) -> list[tuple[Any, Any]]:
    """Each thing that a value may be, with the lanes in which it is."""
    if not isinstance(value, Picked):
        return [(flag, value)]
    flags = [both(flag, value.index == place) for place in range(len(value.options))]
    return [case for option, here in zip(value.options, flags, strict=True) for case in cases_of(option, here)]


def _are_alike(sequences: Any) -> bool:
    """Whether they can be merged item by item."""
    forms = {(type(each), getattr(each, "shape", ())[1:]) if is_sequence(each) else None for each in sequences}
    return len(forms) == 1 and None not in forms


def _one_record(picked: Picked, cases: list[tuple[Any, Any]]) -> Any:
    first = cases[0][1]
    if any(outline(option) != outline(first) for _, option in cases):
        return picked
    merged = NOTHING
    for flag, option in cases:
        merged = select(flag, tuple(members(option)), merged)
    return picked if merged is NOTHING else snapshot(rebuild(first, merged), picked)


def _one_for_each_length(picked: Picked) -> Any:
    cases = cases_of(picked)
    if any(is_record(option) and is_owned(fields_of(option)) for _, option in cases):
        return _one_record(picked, cases)
    if not _are_alike(option for _, option in cases):
        return picked
    merged: dict[int, tuple[Any, ...]] = {}  # by length
    index = NOTHING
    for flag, option in cases:
        items = tuple(option)
        merged[len(items)] = select(flag, items, merged.get(len(items), items))
        index = select(flag, list(merged).index(len(items)), index)
    examples = {len(option): option for _, option in cases}
    options = [snapshot(rebuild(examples[length], items), picked) for length, items in merged.items()]
    if isinstance(index, Varying):
        return Picked(options, index)
    return options[0 if index is NOTHING else index]


def settle(value: Any) -> Any:
    """For reading only: a pick among sequences or records becomes one that holds picks."""
    if not isinstance(value, Picked):
        return value
    if may_be_stored(value):
        cases = stored_cases(value)
        is_one = cases and moves.are_alike([option for _, option in cases])
        return snapshot(moves.merged(cases), value) if cases and is_one else value
    length = common_length(value.options)
    if length is not None and (is_table(value.options) or _are_alike(value.options)):
        return snapshot(rebuild(value.options[0], [value.column(place) for place in range(length)]), value)
    return _one_for_each_length(value)


def flattened(value: Any) -> Any:
    """Settled at any depth, for reading its numbers."""
    value = apart(settle(value))
    if is_a(value, tuple, list):
        items = [flattened(part) for part in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return snapshot(rebuild(value, items), value)
    return value


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """An error that Python would raise is a fault only if some lane gets this far.

    Python then takes that step too. If it has no such error, the message puts this one down to the compiler.
    """
    try:
        return function(*arguments)
    except Misuse as error:
        raise Unsupported(error.reason, f"{error}.") from None
    except _PYTHONS_ERRORS as error:
        code = current()
        reason = f"{type(error).__name__}: {error}".replace(Varying.__name__, "number")
        code.add("fail", numbers.operand(code.mask, bool), detail=code.fault(reason, CompilerFault))
        raise Unreachable from None
    except (Retrace, Crash, Unreachable, Unsupported):
        raise
    except Exception as error:
        raise Crash from error


def each_case(function: Callable[[Any], Any], value: Any) -> Any:
    """function(value). For a pick, it is called on each option, in that option's lanes."""
    if not isinstance(value, Picked):
        return function(value)
    result = NOTHING
    for place, option in enumerate(value.options):
        flag = value.index == place
        if flag is False:
            continue
        try:
            with numbers.only_where(flag):
                case = attempt(each_case, function, option)
        except Unreachable:
            continue
        result = select(flag, case, result)
    if result is NOTHING:
        raise Unreachable
    return result


def apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that only reads its arguments, and knows nothing of picks."""
    settled = [settle(argument) for argument in arguments]
    for place, argument in enumerate(settled):
        if isinstance(argument, Picked):
            before, after = settled[:place], settled[place + 1 :]
            return each_case(lambda case: apply(function, *before, case, *after), argument)  # noqa: B023
    return function(*settled)
