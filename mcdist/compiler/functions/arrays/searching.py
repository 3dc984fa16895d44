"""NumPy's functions that search, order and count."""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import both
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers import values
from mcdist.compiler.containers.comparing import check_sortable, truth
from mcdist.compiler.containers.constants import constant
from mcdist.compiler.containers.items import item
from mcdist.compiler.containers.values import array, entries, look_up, object_array, select, varies
from mcdist.compiler.functions.arrays.shapes import array_of
from mcdist.compiler.functions.arrays.ufuncs import clip, elementwise, where
from mcdist.compiler.functions.sequences import sort
from mcdist.compiler.known import InputTable, is_table
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.stored import Stored


def search(table: Any, value: Any, side: str = "left") -> Any:
    if side not in ("left", "right") or np.ndim(object_array(table) if varies(table) else table) != 1:
        raise ValueError("searchsorted takes a flat array, and the side left or right")
    if varies(table):
        is_sorted = functools.reduce(both, [a <= b for a, b in itertools.pairwise(entries(table))], True)
    else:
        table = np.asanyarray(constant(table))
        is_sorted = bool((table[:-1] <= table[1:]).all())
    check_searchable(is_sorted, value)
    return elementwise(lambda each: rank(table, each, side), value)


def check_searchable(is_sorted: Any, value: Any) -> None:
    numbers.fail_unless(is_sorted, "searches numbers that are not in order")
    check_sortable(value)


@values.direct
def rank(table: Any, value: Any, side: str) -> Any:
    """np.searchsorted, unchecked."""
    passed = operator.lt if side == "left" else operator.le
    if isinstance(table, Stored) and not table.is_constant and numbers.kind_of(value):
        value = array(value)
        return memory.count(table, lambda entry: passed(entry, value))
    table = values.apart(table)
    if not varies((table, value)):
        return np.asarray(constant(table)).searchsorted(value, side)  # type: ignore[call-overload]
    value = array(value)
    table = entries(table) if varies(table) else np.asanyarray(constant(table))
    if varies(table) or (len(table) <= 16 and not isinstance(table, InputTable)):
        return sum(passed(entry, value) for entry in table)
    count: Any = 0
    for bit in reversed(range(len(table).bit_length())):
        last = count + 2**bit - 1
        entry = look_up(table, last) if varies(last) else item(table, last)
        count = select(both(last < len(table), passed(entry, value)), last + 1, count)
    return count


def digitize(value: Any, bins: Any) -> Any:
    if truth(bins[0] > bins[-1]):
        return len(bins) - search(bins[::-1], value, "right")
    return search(bins, value, "right")


def _floats(given: Any) -> Any:
    return array_of(given, float) if varies(given) else np.asarray(constant(given), float)


def interpolate(x: Any, xs: Any, ys: Any) -> Any:
    x, xs, ys = _floats(x), _floats(xs), _floats(ys)
    if len(xs) != len(ys):
        raise ValueError("interp needs as many values as points")
    given = x[()] if is_table(x) else x
    x = clip(given, xs[0], xs[-1])
    left = clip(search(xs, x, "right") - 1, 0, len(xs) - 2)
    x0, x1 = item(xs, left), item(xs, left + 1)
    y0, y1 = item(ys, left), item(ys, left + 1)
    between = where(elementwise(operator.eq, x, x1), y1, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    return where(elementwise(operator.lt, given, xs[0]), ys[0], between)


def sortable(items: Any) -> Any:
    if not all(map(numbers.kind_of, items)):
        raise Unsupported("sorts an array that is not flat")
    check_sortable(items)
    return items


def argsort(items: Any, kind: str | None = None, stable: bool = False) -> Any:
    ranked = sort(list(enumerate(sortable(entries(items)))), key=lambda pair: pair[1])
    if not stable and kind not in ("stable", "mergesort"):
        for (_, a), (_, b) in itertools.pairwise(ranked):
            numbers.fail_if(a == b, 'sorts equal numbers, whose order depends on the CPU (give argsort kind="stable")')
    return array([place for place, _ in ranked])


def bincount(items: Any, *, minlength: int = 0) -> Any:
    if numbers.widest(*items) is float:
        raise Unsupported("gives bincount a number that is sometimes a float", "Write int() around it.")
    for number in items:
        check_bin(number, minlength)
    return array([sum(number == place for number in items) for place in range(minlength)])


def check_bin(number: Any, minlength: int) -> None:
    numbers.fail_unless(both(number >= 0, number < minlength), "gives bincount a number that is not below minlength")
