"""What NumPy's functions do to varying numbers."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler import exponentials, memory, numbers, scalars, sequences, sums, values
from mcdist.compiler.aliases import has_other_layout, note_layout, own, root_of, snapshot
from mcdist.compiler.code import Unsupported
from mcdist.compiler.comparing import equal, truth
from mcdist.compiler.constants import constant, on_constants
from mcdist.compiler.items import item, kept
from mcdist.compiler.known import Live, is_a, is_sequence, is_table
from mcdist.compiler.numbers import both, by_lane, compute, either, negate, typed
from mcdist.compiler.scalars import NUMPY_TYPES
from mcdist.compiler.sequences import largest, smallest, sort
from mcdist.compiler.sines import sine_or_cosine
from mcdist.compiler.stored import Stored
from mcdist.compiler.values import (
    Picked,
    array,
    dtype_of,
    entries,
    flattened,
    look_up,
    native,
    objects,
    select,
    varies,
)

Adder = Callable[[list[Any]], Any]


def elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    if all(map(numbers.kind_of, arguments)):
        return function(*arguments)
    if any(isinstance(each, Stored) for each in arguments):
        return _in_a_loop(function, arguments)
    columns = np.broadcast_arrays(*[objects(each) if numbers.kind_of(each) else entries(each) for each in arguments])
    if not columns[0].size:  # its type is that which an entry would have
        examples = [each if numbers.kind_of(each) else dtype_of(array(each)).type(1) for each in arguments]
        with numbers.only_where(False):
            return np.empty(columns[0].shape, dtype_of(array([function(*examples)])))
    results = [function(*row) for row in zip(*[column.flat for column in columns], strict=True)]
    return array(np.array(results, object).reshape(columns[0].shape))


def _in_a_loop(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Stored:
    """Each argument is a number or an array in memory."""
    sources = [each for each in arguments if isinstance(each, Stored)]

    def of_items(*items: Any) -> Any:
        found = iter(items)
        return function(*[next(found) if isinstance(each, Stored) else each for each in arguments])

    return memory.computed(np.broadcast_shapes(*[each.shape for each in sources]), of_items, *sources)


def _array(items: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return array(items)
    return array(np.frompyfunc(lambda x: numbers.converted(x, np.dtype(dtype).type), 1, 1)(objects(items)))


def _to_list(items: np.ndarray) -> Any:
    if not items.ndim:
        return native(items[()])
    return own([_to_list(row) if items.ndim > 1 else native(row) for row in items])


def without_axes(number: Any) -> Any:
    number = array(number)
    return numbers.ZeroDimensional(number.register, number.types) if varies(number) else number


def _as_type(to: type, value: Any) -> Any:
    """np.float64(value) and the like."""
    if numbers.kind_of(value):
        return numbers.converted(value, to)
    return _as_array(value, to) if varies(value) or is_sequence(value) else on_constants(to, value)


def _as_array(items: Any, dtype: Any = None) -> Any:
    if isinstance(items, Picked) and not is_table(items.options):
        return values.each_case(lambda case: _as_array(case, dtype), items)
    whole = items.options if isinstance(items, Picked) else items
    if is_a(whole, np.ndarray) and (dtype is None or dtype_of(whole) == dtype):
        return items
    if not varies(items):
        return on_constants(np.array, items, dtype)
    made = _array(flattened(items), dtype)
    return without_axes(made) if numbers.kind_of(made) else note_layout(made, [items])


def minimum(a: Any, b: Any) -> Any:
    return select(either(a < b, a != a), a, b)


def maximum(a: Any, b: Any) -> Any:
    return select(either(a > b, a != a), a, b)


def _clip(value: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a_min, a_max = (min, max) if a_min is None and a_max is None else (a_min, a_max)
    if a_min is not None:
        value = _universal(np.maximum, value, a_min)
    return (array(value) if a_min is None else value) if a_max is None else _universal(np.minimum, value, a_max)


def round_to(value: Any, decimals: int = 0) -> Any:
    """In the number's own precision at each step, as NumPy does."""
    scale = 10.0 ** abs(decimals)

    def rounded(number: Any) -> Any:
        types = scalars.results(lambda x: np.round(x, decimals), [[to(1) for to in numbers.types_of(number)]])
        if numbers.kind_of(number) is not float and decimals >= 0:
            return numbers.labelled(number, types)
        if decimals < 0:
            return numbers.checked_as(_universal(np.rint, number / scale) * scale, types)
        return numbers.checked_as(_universal(np.rint, number * scale) / scale, types)

    return elementwise(rounded, value)


def _search(table: Any, value: Any, side: str = "left") -> Any:
    if side not in ("left", "right") or np.ndim(objects(table) if varies(table) else table) != 1:
        raise ValueError("searchsorted takes a flat array, and the side left or right")
    if varies(table):
        is_sorted = functools.reduce(both, [a <= b for a, b in itertools.pairwise(entries(table))], True)
    else:
        table = np.asanyarray(constant(table))
        is_sorted = bool((table[:-1] <= table[1:]).all())
    numbers.fail_unless(is_sorted, "searches numbers that are not in order")
    sequences.check_sortable(value)
    return elementwise(lambda each: rank(table, each, side), value)


@values.direct
def rank(table: Any, value: Any, side: str) -> Any:
    """np.searchsorted, unchecked."""
    if isinstance(table, Stored) and not table.is_constant and numbers.kind_of(value):
        return _rank_in_memory(table, array(value), side)
    table = values.apart(table)
    if not varies((table, value)):
        return np.asarray(constant(table)).searchsorted(value, side)  # type: ignore[call-overload]
    value = array(value)
    passed = operator.lt if side == "left" else operator.le
    table = entries(table) if varies(table) else np.asanyarray(constant(table))
    if varies(table) or (len(table) <= 16 and not isinstance(table, Live)):
        return sum(passed(entry, value) for entry in table)
    count: Any = 0
    for bit in reversed(range(len(table).bit_length())):
        last = count + 2**bit - 1
        entry = look_up(table, last) if varies(last) else item(table, last)
        count = select(both(last < len(table), passed(entry, value)), last + 1, count)
    return count


def _rank_in_memory(table: Stored, value: Any, side: str) -> Any:
    passed = operator.lt if side == "left" else operator.le
    return memory.count(table, lambda entry: passed(entry, value))


def _where(flags: Any, *choices: Any) -> Any:
    def choose(flag: Any, yes: Any, no: Any) -> Any:
        return typed(lambda *both: np.where(True, *both)[()], functools.partial(select, truth(flag)), yes, no)

    if choices:
        return elementwise(choose, flags, *choices)
    flags = entries(flags)
    return tuple(kept(places.ravel(), flags.ravel()) for places in np.indices(flags.shape))


def _digitize(value: Any, bins: Any) -> Any:
    if truth(bins[0] > bins[-1]):
        return len(bins) - _search(bins[::-1], value, "right")
    return _search(bins, value, "right")


def _interpolate(x: Any, xs: Any, ys: Any) -> Any:
    x, xs, ys = (np.asarray(constant(each), float) if not varies(each) else _array(each, float) for each in (x, xs, ys))
    if len(xs) != len(ys):
        raise ValueError("interp needs as many values as points")
    given = x[()] if is_table(x) else x
    x = _clip(given, xs[0], xs[-1])
    left = _clip(_search(xs, x, "right") - 1, 0, len(xs) - 2)
    x0, x1, y0, y1 = (item(points, left + k) for points in (xs, ys) for k in (0, 1))
    between = _where(elementwise(operator.eq, x, x1), y1, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    return _where(elementwise(operator.lt, given, xs[0]), ys[0], between)


def _sum(items: list[Any], add: Adder) -> Any:
    return add(list(map(summable, items)))


def summable(number: Any) -> Any:
    """NumPy adds up bools and small integers in 64 bits."""
    return typed(np.sum, lambda x: x, number)


def _mean(items: list[Any], add: Adder) -> Any:
    return _sum(items, add) / len(items)


def _ordered(items: Any) -> Any:
    if not all(map(numbers.kind_of, items)):
        raise Unsupported("sorts an array that is not flat")
    sequences.check_sortable(items)
    return items


def _argsort(items: Any, kind: str | None = None, stable: bool = False) -> Any:
    ranked = sort(list(enumerate(_ordered(entries(items)))), key=lambda pair: pair[1])
    if not stable and kind not in ("stable", "mergesort"):
        for (_, a), (_, b) in itertools.pairwise(ranked):
            numbers.fail_if(a == b, 'sorts equal numbers, whose order depends on the CPU (give argsort kind="stable")')
    return array([place for place, _ in ranked])


def _norm(items: Any, ord: Any = None, axis: int | None = None) -> Any:
    if ord is not None and axis is None and objects(items).ndim > 1:
        raise Unsupported("takes the norm of a matrix")
    sizes = elementwise(lambda x: abs(x * 1.0), items)
    return _reduction(_NORMS[2 if ord is None else ord])(sizes, axis)


def are_equal(first: Any, second: Any) -> Any:
    a, b = entries(first), entries(second)
    return a.shape == b.shape and functools.reduce(both, map(truth, map(equal, a.flat, b.flat)), True)


def _bincount(items: Any, *, minlength: int = 0) -> Any:
    if numbers.widest(*items) is float:
        raise Unsupported("gives bincount a number that is sometimes a float", "Write int() around it.")
    for number in items:
        numbers.fail_unless(
            both(number >= 0, number < minlength), "gives bincount a number that is not below minlength"
        )
    return array([sum(number == place for number in items) for place in range(minlength)])


def _variance(items: list[Any], add: Adder) -> Any:
    mean = _mean(items, add)
    return add([(x - mean) * (x - mean) for x in items]) / len(items)


def _reduction(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def reduce(items: Any, axis: int | None = None) -> Any:
        items = entries(items)
        if axis is None:
            return function(list(items.flat))
        rows = np.moveaxis(items, axis, -1)
        results = [function(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
        return array(np.array(results, object).reshape(rows.shape[:-1]))

    return reduce


def _summation(function: Callable[[list[Any], Adder], Any]) -> Callable[..., Any]:
    """NumPy goes through memory in order, and adds pairwise only along the axis that it takes innermost."""

    def reduce(items: Any, axis: int | None = None) -> Any:
        items = entries(items)
        if axis is None:
            return function(list(items.ravel("K")), sums.pairwise)
        strides = [stride for stride, length in zip(items.strides, items.shape, strict=True) if length > 1]
        add = sums.pairwise if items.strides[axis] <= min(strides, default=0) else sums.in_turn
        return _reduction(lambda row: function(row, add))(items, axis)

    return reduce


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own function serves, as it never looks at the numbers."""

    def rearrange(items: Any, *more: Any, **keywords: Any) -> Any:
        if keywords.keys() - {"axis", "shift", "n"} or varies((keywords, more[takes_two:])):
            raise Unsupported(f"gives {function.__name__}() an argument for which it has no compiled form")
        given = [*items] if joins else [items, *more[:takes_two]]
        parts = [entries(part) for part in given]
        result = function(parts, *more, **keywords) if joins else function(*parts, *more[takes_two:], **keywords)
        empty = [dtype_of(array(part)).type for part, made in zip(given, parts, strict=True) if not made.size]
        if empty:  # which has no entry to bring its type along
            return _array(result, np.result_type(dtype_of(entries(result)), *empty))
        return array(result)

    joins, takes_two = function in (np.concatenate, np.stack, np.hstack), function in (np.append, np.dot, np.outer)
    return rearrange


def _viewing(function: Callable[..., Any]) -> Callable[..., Any]:
    def view(items: Any, *more: Any, **keywords: Any) -> Any:
        items = _as_array(items)
        if isinstance(items, Picked):
            items = values.settle(items) if is_table(items.options) else items
        if isinstance(items, Picked):
            return values.each_case(lambda case: view(case, *more, **keywords), items)
        result = function(items, *constant(more), **keywords)
        if function.__name__ in ("ravel", "reshape") and has_other_layout(items):  # so it may be a view, or not
            if {*map(str, (*more, *keywords.values()))} & {"K", "A"}:
                raise Unsupported("reads an array in the order of its memory")
            return snapshot(result.copy(), items)
        return result if root_of(result) is root_of(items) else own(result)

    return view


def rounding(name: str) -> Callable[[Any], Any]:
    return lambda x: numbers.rounded(name, x) if x.kind is float else x


def _universal(function: Any, *arguments: Any) -> Any:
    if len(arguments) > function.nin:
        raise Unsupported("gives NumPy an `out` array")

    def single(*row: Any) -> Any:
        return typed(function, _UNIVERSAL[function], *row) if varies(row) else function(*row)

    return elementwise(single, *arguments)


_IN_C = "tan asin acos atan atan2 sinh cosh tanh expm1 log1p log2 log10 pow hypot cbrt fmod".split()
FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(by_lane, name) for name in _IN_C},
    **{name: functools.partial(sine_or_cosine, name) for name in ("sin", "cos")},
    "exp": exponentials.exp,
    **{name: functools.partial(compute, name, float) for name in ("sqrt", "fabs", "copysign")},
}

# NumPy's functions of single numbers.
_UNIVERSAL: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): function for name, function in FLOAT_FUNCTIONS.items()},
    **{getattr(np, name): rounding(name) for name in ("floor", "ceil", "trunc")},
    np.log: exponentials.log,
    np.fmod: lambda *both: by_lane("fmod", *[numbers.within(each, numbers.EXACT) for each in both]),
    np.rint: rounding("roundeven"),
    np.abs: abs,
    np.square: lambda x: x * x,
    np.sign: lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    np.minimum: minimum,
    np.maximum: maximum,
    np.logical_and: lambda a, b: both(truth(a), truth(b)),
    np.logical_or: lambda a, b: either(truth(a), truth(b)),
    np.logical_not: lambda a: negate(truth(a)),
    np.isnan: lambda x: x != x,
    np.isfinite: numbers.is_finite,
    np.pow: operator.pow,
    np.mod: operator.mod,
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: functools.partial(compute, "div", float),  # with no error for 0
    np.floor_divide: operator.floordiv,
}
_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.prod: lambda items: math.prod(map(summable, items)),
    np.min: lambda items: functools.reduce(minimum, items),
    np.max: lambda items: functools.reduce(maximum, items),
    np.argmin: lambda items: smallest(range(len(items)), key=_ordered(items).__getitem__),
    np.argmax: lambda items: largest(range(len(items)), key=_ordered(items).__getitem__),
    np.any: sequences.FUNCTIONS[any],
    np.all: sequences.FUNCTIONS[all],
    np.count_nonzero: lambda items: sum(map(truth, items)),
}
_SUMMATIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda items, add: _universal(np.sqrt, _variance(items, add)),
}
_NORMS: dict[float, Callable[..., Any]] = {
    1: sums.pairwise,
    2: lambda sizes: _universal(np.sqrt, sums.in_turn([x * x for x in sizes])),
    math.inf: _REDUCTIONS[np.max],
}
_REARRANGING = (np.append, np.concatenate, np.stack, np.hstack, np.roll, np.diff, np.dot, np.outer)

# Called where an argument varies.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_universal, function) for function in _UNIVERSAL},
    **{function: _reduction(reduce) for function, reduce in _REDUCTIONS.items()},
    **{function: _summation(reduce) for function, reduce in _SUMMATIONS.items()},
    **{function: _rearranging(function) for function in _REARRANGING},
    **dict.fromkeys((np.array, np.ndarray.astype), _array),
    np.copy: array,
    np.round: round_to,
    np.clip: _clip,
    np.ndarray.clip: lambda items, min=None, max=None: _clip(items, min, max),
    np.where: _where,
    np.nonzero: _where,
    np.flatnonzero: lambda flags: kept(np.arange(entries(flags).size), entries(flags).ravel()),
    np.interp: _interpolate,
    np.digitize: _digitize,
    np.argsort: _argsort,
    np.bincount: _bincount,
    np.linalg.norm: _norm,
    np.cumsum: lambda items, axis=None: array(np.cumsum(elementwise(summable, items), axis)),
    np.sort: lambda items: array(sort(_ordered(entries(items)))),
    np.searchsorted: _search,
    np.full: lambda shape, fill_value, dtype=None: _array(np.full(shape, entries(fill_value)), dtype),
    np.zeros_like: lambda like, dtype=None: _array(np.zeros(objects(like).shape), dtype or dtype_of(entries(like))),
    np.shape: lambda value: objects(value).shape,
    np.broadcast_to: lambda value, shape: snapshot(array(np.broadcast_to(entries(value), shape)), value),
    np.ndarray.flatten: lambda items: array(items.ravel()),
}

VIEWING = (
    *(np.ndarray.reshape, np.ndarray.ravel, np.ndarray.transpose, np.reshape, np.ravel, np.transpose),
    *(np.flip, np.flipud, np.fliplr, np.diagonal, np.rot90, np.squeeze, np.swapaxes),
)

# Called on constants too, since what they give may be written to in place of the original.
VIEWS: dict[Any, Callable[..., Any]] = {
    **{view: _viewing(view) for view in VIEWING},
    np.ndarray.copy: lambda items: array(items) if varies(items) else on_constants(np.ndarray.copy, items),
    np.ndarray.tolist: _to_list,
    np.ndarray.item: lambda items: native(items.reshape(1)[0]),
    np.asarray: _as_array,
    **{each: functools.partial(_as_type, each) for each in NUMPY_TYPES},
    np.empty: functools.partial(on_constants, np.zeros),
    np.empty_like: lambda like, dtype=None: FUNCTIONS[np.zeros_like](flattened(like), dtype),
}

# An array's methods that take the arguments of NumPy's function of that name.
METHODS = """
    all any argmax argmin argsort cumprod cumsum diagonal dot max mean min nonzero prod repeat round
    searchsorted squeeze std sum swapaxes take trace var
""".split()
