"""Truth, identity, equality, order and membership, for values of any form."""

import contextlib
import functools
import operator
from collections import deque
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, both, cast, either, kind_of, types_of
from mcdist.compiler.code import Unreachable, Unsupported
from mcdist.compiler.containers import mappings
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.values import Picked, apart, apply, attempt, each_case, options, select, varies
from mcdist.compiler.known import (
    COMPARISONS,
    DICT_VIEWS,
    Growing,
    Instance,
    StandIn,
    class_of,
    is_a,
    is_sequence,
    overrides,
    unknown_type,
)
from mcdist.compiler.storage import memory, queues
from mcdist.compiler.storage.stored import Stored, is_stored

Comparison = Callable[[Any, Any], Any]
_EQUALITY = ["__eq__", "__ne__"]


def truth(value: Any) -> Any:
    if isinstance(value, Picked):
        return each_case(truth, value)
    if is_stored(value, deque):
        return queues.length(value) != 0
    if isinstance(value, Stored):
        return value.size > 0 if value.cls is list else truth(apart(value))
    if isinstance(value, Instance) and issubclass(value.cls, Growing):
        if value.cls.python is np.ndarray:
            raise unknown_type(value)
        return truth(value.fields["ring"])
    if isinstance(value, Instance) and not overrides(value.cls, object, ["__bool__", "__len__"]):
        return True
    return cast(mappings.whole(value), bool)


def identical(a: Any, b: Any) -> bool:
    """`a is b`, where Python has only one of each value. Equal numbers, texts and containers get merged here."""
    if isinstance(a, Enum) or isinstance(b, Enum):
        equal(a, b)  # which an action refuses
    if class_of(a) is class_of(b) and (isinstance(a, Instance) or isinstance(b, Instance)):
        raise Unsupported("compares objects with `is`", "Compare an attribute, such as a number that each has.")
    are_unique = all(isinstance(each, bool | Enum) for each in (a, b))
    if all(map(_may_be_merged, (a, b))) and not are_unique and (type(a) is type(b) or (kind_of(a) and kind_of(b))):
        raise Unsupported("compares numbers, texts or containers with `is`", "Write == instead.")
    return a is b


def _may_be_merged(value: Any) -> bool:
    return bool(kind_of(value)) or isinstance(value, str | bytes | tuple | list | np.ndarray | dict | set | StandIn)


def _go_by_items(comparison: Comparison, a: Any, b: Any) -> bool:
    """Whether Python compares the two item by item."""
    if is_a(a, tuple) and is_a(b, tuple):
        names = _EQUALITY if comparison is operator.eq else [f"__{comparison.__name__}__"]
        return not any(overrides(type(each), tuple, names if type(a) is type(b) else COMPARISONS) for each in (a, b))
    return is_a(a, list) and is_a(b, list)


def _compares_plainly(value: Any) -> bool:
    """Whether it is equal only to itself, or to others of its own kind."""
    base = next((each for each in (str, bytes, tuple, list) if isinstance(value, each)), object)
    return type(value) is np.str_ or not overrides(type(value), base, _EQUALITY)


def equal(a: Any, b: Any) -> Any:
    if _go_by_items(operator.eq, a, b):
        return len(a) == len(b) and functools.reduce(both, map(equal_items, a, b), True)
    if not varies((a, b)):
        return constant(a) == constant(b)
    if kind_of(a) and kind_of(b):
        for number, other in ((a, b), (b, a)):
            _try_as_action(number, other)
        return a == b
    for one, other in ((a, b), (b, a)):
        if not (kind_of(one) or _compares_plainly(one)) or (isinstance(one, tuple) and isinstance(other, tuple)):
            raise unknown_type(one)
        if kind_of(one) and isinstance(other, tuple | list) and any(issubclass(x, np.generic) for x in types_of(one)):
            raise Unsupported("compares one of NumPy's numbers with a tuple or a list, which gives an array")
        _try_as_action(one, other)
    return False


def _try_as_action(number: Any, other: Any) -> None:
    """An action refuses to be compared with a name."""
    if isinstance(number, Varying) and not varies(other):
        for each in number.types:
            operator.eq(each(1), other)


def equal_items(a: Any, b: Any) -> Any:
    """As a container compares them, which first asks whether they are the same object."""

    def settled(x: Any, y: Any) -> Any:
        x, y = apart(x), apart(y)
        if kind_of(x) is float and kind_of(y) is float:
            numbers.fail_if(both(x != x, y != y), "compares containers that hold NaN")
        if is_a(x, np.ndarray) or is_a(y, np.ndarray):
            raise Unsupported("compares arrays as the items of a container")
        return truth(equal(x, y))

    return _among_texts(operator.eq, a, b) if _are_texts(a, b) else apply(settled, a, b)


def _are_texts(a: Any, b: Any) -> bool:
    return all(isinstance(each, Picked) and all(type(x) is str for x in options(each)) for each in (a, b))


def _among_texts(comparison: Comparison, a: Picked, b: Picked) -> Any:
    """By their ranks, and not for each pair of them."""
    ranks = {text: rank for rank, text in enumerate(sorted({*options(a), *options(b)}))}
    return comparison(each_case(ranks.get, a), each_case(ranks.get, b))


def ordered(comparison: Comparison, a: Any, b: Any) -> Any:
    """comparison(a, b), which is one of <, <=, > and >=."""
    if kind_of(a) and kind_of(b):
        return comparison(a, b)
    if isinstance(a, Picked) or isinstance(b, Picked):
        return _among_texts(comparison, a, b) if _are_texts(a, b) else apply(ordered, comparison, a, b)
    a, b = apart(a), apart(b)
    if not varies((a, b)):
        return comparison(constant(a), constant(b))
    if not _go_by_items(comparison, a, b):
        raise unknown_type(b if kind_of(a) else a)
    return _first_difference(comparison, a, b)


def _first_difference(comparison: Comparison, a: Any, b: Any) -> Any:
    decisions, alike_so_far = [], True
    for x, y in zip(a, b, strict=False):
        with numbers.only_where(alike_so_far):
            alike = equal_items(x, y)
        if alike is not True:
            with numbers.only_where(both(alike_so_far, numbers.negate(alike))), contextlib.suppress(Unreachable):
                decisions.append((alike, attempt(ordered, comparison, x, y)))  # at fault only where it comes to them
        alike_so_far = both(alike_so_far, alike)
        if alike_so_far is False:
            break
    result = comparison(len(a), len(b))
    for alike, decision in reversed(decisions):
        result = select(alike, result, decision)
    return result


def check_sortable(value: Any) -> None:
    """Where the order is not total, the answer depends on the way of sorting."""
    if isinstance(value, Picked):
        apply(check_sortable, value)
    elif numbers.kind_of(value):
        numbers.fail_if(value != value, "orders numbers among which is NaN")
    elif is_sequence(value) and not overrides(type(value), tuple if is_a(value, tuple) else type(value), COMPARISONS):
        for part in value:
            check_sortable(part)
    elif isinstance(value, set | frozenset | tuple):
        raise unknown_type(value)


def contains(container: Any, value: Any) -> Any:
    if isinstance(container, Stored) and container.cls is not deque and kind_of(value):
        matches = equal_items if container.cls is list else lambda x, y: truth(equal(x, y))
        return memory.reduced(container, lambda found, member: either(found, matches(value, member)), False)
    container, value = apart(container), apart(value)
    if type(container) is dict and varies(container):
        if varies(value):
            return contains(dict.fromkeys(mappings.whole(container)), value)
        return contains(dict.fromkeys(container), value) and mappings.presence(container[value])
    is_listed = is_a(container, tuple, list, dict, set) or type(container) in DICT_VIEWS
    if not varies((container, value)):
        return constant(value) in (constant(list(container)) if is_listed else constant(container))  # as `equal` would
    if is_a(container, dict, set) and kind_of(value) and np.float32 in types_of(value):
        raise Unsupported("looks up a float32, whose hash may differ from an equal float's", "Write float() around it.")
    if type(container) is range and container.step == 1 and kind_of(value) is int:
        return both(container.start <= value, value < container.stop)
    if is_a(container, np.ndarray) and kind_of(value):
        return functools.reduce(either, [truth(equal(value, member)) for member in container.flat], False)
    if not (is_listed or type(container) in (range, bytes)):
        raise unknown_type(container)
    return functools.reduce(either, [equal_items(value, member) for member in container], False)
