"""What NumPy's functions do to varying numbers."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import numbers, scalars, sequences, values
from mcdist.problems.simulator.compiler.code import Unsupported
from mcdist.problems.simulator.compiler.items import item, kept
from mcdist.problems.simulator.compiler.numbers import both, by_lane, compute, either, negate, typed, types_of
from mcdist.problems.simulator.compiler.sequences import Iterator, elements, largest, smallest, sort
from mcdist.problems.simulator.compiler.sines import sine_or_cosine
from mcdist.problems.simulator.compiler.values import (
    Live,
    array,
    entries,
    equal,
    look_up,
    native,
    objects,
    own,
    select,
    settle,
    truth,
    varies,
)


def elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    if not any(map(values.is_sequence, arguments)):
        return function(*arguments)
    columns = np.broadcast_arrays(*[entries(each) if values.is_sequence(each) else objects(each) for each in arguments])
    results = [function(*row) for row in zip(*[column.flat for column in columns], strict=True)]
    return array(np.array(results, object).reshape(columns[0].shape))


def constant(value: Any) -> Any:
    """With real arrays for ours."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array(value.tolist())
    if isinstance(value, Iterator):
        return constant(elements(value))
    return type(value)(map(constant, value)) if type(value) in (tuple, list) else value


def _array(items: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return array(items)
    return array(np.frompyfunc(lambda x: numbers.converted(x, np.dtype(dtype).type), 1, 1)(objects(items)))


def dtype_of(items: np.ndarray) -> np.dtype[Any]:
    if values.is_table(items):
        return items.dtype
    return np.dtype(scalars.widest_type(scalars.promoted(map(types_of, items.flat))))


def _to_list(items: np.ndarray) -> Any:
    return own([_to_list(row) if items.ndim > 1 else native(row) for row in items])


def _is_already(items: Any, dtype: Any) -> bool:
    return isinstance(items, np.ndarray) and (dtype is None or dtype_of(items) == dtype)


def _minimum(a: Any, b: Any) -> Any:
    return select(either(a < b, a != a), a, b)


def _maximum(a: Any, b: Any) -> Any:
    return select(either(a > b, a != a), a, b)


def _clip(value: Any, a_min: Any = None, a_max: Any = None) -> Any:
    value = value if a_min is None else _universal(np.maximum, value, a_min)
    return value if a_max is None else _universal(np.minimum, value, a_max)


def round_to(value: Any, decimals: int = 0) -> Any:
    def rounded(number: Any) -> Any:
        return numbers.rounded("roundeven", number * 10.0**decimals) / 10.0**decimals

    return elementwise(functools.partial(typed, lambda x: np.round(x, decimals), rounded), value)


def _search(table: Any, value: Any, side: str = "left") -> Any:
    if values.is_sequence(value):
        return elementwise(lambda each: _search(table, each, side), value)
    value = array(value)
    passed = operator.lt if side == "left" else operator.le
    table = table if varies(table) else np.asanyarray(constant(table))
    if varies(table) or (len(table) <= 16 and not isinstance(table, Live)):
        return sum(passed(entry, value) for entry in table)
    count: Any = 0
    for bit in reversed(range(len(table).bit_length())):
        last = count + 2**bit - 1
        entry = look_up(table, last) if varies(last) else item(table, last)
        count = select(both(last < len(table), passed(entry, value)), last + 1, count)
    return count


def _where(flags: Any, *choices: Any) -> Any:
    def choose(flag: Any, yes: Any, no: Any) -> Any:
        return typed(lambda *both: np.where(True, *both)[()], functools.partial(select, truth(flag)), yes, no)

    if choices:
        return elementwise(choose, flags, *choices)
    return tuple(kept(places.ravel(), np.ravel(flags)) for places in np.indices(np.shape(flags)))


def _digitize(value: Any, bins: Any) -> Any:
    if bins[0] > bins[-1]:
        return len(bins) - _search(bins[::-1], value, "right")
    return _search(bins, value, "right")


def _interpolate(x: Any, xs: Any, ys: Any) -> Any:
    x, xs, ys = (np.asarray(constant(each), float) if not varies(each) else _array(each, float) for each in (x, xs, ys))
    x = _clip(x[()] if values.is_table(x) else x, xs[0], xs[-1])
    left = _clip(_search(xs, x, "right") - 1, 0, len(xs) - 2)
    x0, x1, y0, y1 = (item(points, left + k) for points in (xs, ys) for k in (0, 1))
    return (y1 - y0) / (x1 - x0) * (x - x0) + y0


def _summable(number: Any) -> Any:
    """NumPy adds up bools and small integers in 64 bits."""
    return typed(np.sum, lambda x: x, number)


def _mean(items: list[Any]) -> Any:
    return sum(map(_summable, items)) / len(items)


def _ordered(items: Any) -> Any:
    for number in items:
        numbers.fail_if(number != number, "orders numbers among which is NaN")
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


def _bincount(items: Any, minlength: int = 0) -> Any:
    for number in items:
        numbers.fail_unless(
            both(number >= 0, number < minlength), "gives bincount a number that is not below minlength"
        )
    return array([sum(number == place for number in items) for place in range(minlength)])


def _variance(items: list[Any]) -> Any:
    mean = _mean(items)
    return sum((x - mean) * (x - mean) for x in items) / len(items)


def _reduction(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def reduce(items: Any, axis: int | None = None) -> Any:
        items = entries(items)
        if axis is None or items.ndim == 1:
            return function(list(items.flat))
        rows = np.moveaxis(items, axis, -1)
        results = [function(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
        return array(np.array(results, object).reshape(rows.shape[:-1]))

    return reduce


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own function serves, as it never looks at the numbers."""

    def rearrange(items: Any, *more: Any, **keywords: Any) -> Any:
        if function in (np.append, np.dot, np.outer):
            more = entries(more[0]), *more[1:]
        joins = function in (np.concatenate, np.stack, np.hstack)
        return array(function([entries(part) for part in items] if joins else entries(items), *more, **keywords))

    return rearrange


def _viewing(function: Callable[..., Any]) -> Callable[..., Any]:
    def view(items: Any, *more: Any, **keywords: Any) -> Any:
        if isinstance(items, values.Picked):
            return values.each_case(lambda case: view(case, *more, **keywords), items)
        return own(function(items if isinstance(items, np.ndarray) else array(items), *more, **keywords))

    return view


def rounding(name: str) -> Callable[[Any], Any]:
    return lambda x: numbers.rounded(name, x) if x.kind is float else x


def _universal(function: Any, *arguments: Any) -> Any:
    def single(*row: Any) -> Any:
        return typed(function, _UNIVERSAL[function], *row) if varies(row) else function(*row)

    return elementwise(single, *arguments)


_IN_C = "tan asin acos atan atan2 sinh cosh tanh exp expm1 log1p log2 log10 pow hypot cbrt fmod".split()
FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(by_lane, name) for name in _IN_C},
    **{name: functools.partial(sine_or_cosine, name) for name in ("sin", "cos")},
    **{name: functools.partial(compute, name, float) for name in ("sqrt", "fabs", "copysign")},
}

# NumPy's functions of single numbers.
_UNIVERSAL: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): function for name, function in FLOAT_FUNCTIONS.items()},
    **{getattr(np, name): rounding(name) for name in ("floor", "ceil", "trunc")},
    np.log: functools.partial(by_lane, "log"),
    np.rint: rounding("roundeven"),
    np.abs: abs,
    np.square: lambda x: x * x,
    np.sign: lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    np.minimum: _minimum,
    np.maximum: _maximum,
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
    np.sum: lambda items: sum(map(_summable, items)),
    np.prod: lambda items: math.prod(map(_summable, items)),
    np.mean: _mean,
    np.min: lambda items: functools.reduce(_minimum, items),
    np.max: lambda items: functools.reduce(_maximum, items),
    np.argmin: lambda items: smallest(range(len(items)), key=_ordered(items).__getitem__),
    np.argmax: lambda items: largest(range(len(items)), key=_ordered(items).__getitem__),
    np.var: _variance,
    np.std: lambda items: _universal(np.sqrt, _variance(items)),
    np.any: sequences.FUNCTIONS[any],
    np.all: sequences.FUNCTIONS[all],
    np.count_nonzero: lambda items: sum(map(truth, items)),
}
_NORMS: dict[float, Callable[..., Any]] = {
    1: sum,
    2: lambda sizes: _universal(np.sqrt, sum(x * x for x in sizes)),
    math.inf: _REDUCTIONS[np.max],
}
_REARRANGING = (np.append, np.concatenate, np.stack, np.hstack, np.roll, np.diff, np.dot, np.outer)
_TYPES = (np.bool_, np.int8, np.uint8, np.int16, np.int32, np.int64, np.float32, np.float64)

# Called where an argument varies.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_universal, function) for function in _UNIVERSAL},
    **{function: _reduction(reduce) for function, reduce in _REDUCTIONS.items()},
    **{function: _rearranging(function) for function in _REARRANGING},
    **{each: functools.partial(_array, dtype=each) for each in _TYPES},
    **dict.fromkeys((np.array, np.copy, np.ndarray.astype), _array),
    np.round: round_to,
    np.clip: _clip,
    np.where: _where,
    np.nonzero: _where,
    np.flatnonzero: lambda flags: kept(range(np.size(flags)), np.ravel(flags)),
    np.interp: _interpolate,
    np.digitize: _digitize,
    np.argsort: _argsort,
    np.bincount: _bincount,
    np.linalg.norm: _norm,
    np.cumsum: lambda items, axis=None: array(np.cumsum(elementwise(_summable, items), axis)),
    np.array_equal: lambda a, b: np.shape(a) == np.shape(b) and equal(list(np.ravel(a)), list(np.ravel(b))),
    np.sort: lambda items: array(sort(_ordered(entries(items)))),
    np.searchsorted: _search,
    np.full: lambda shape, value: array(np.full(shape, entries(value))),
    np.zeros_like: lambda like, dtype=None: _array(np.zeros(np.shape(like)), dtype or dtype_of(like)),
    np.shape: lambda value: np.array(value, object).shape,
    np.broadcast_to: lambda value, shape: array(np.broadcast_to(entries(value), shape)),
    np.ndarray.flatten: lambda items: array(items.ravel()),
}

# Called on constants too, since what they give may be written to in place of the original.
VIEWS: dict[Any, Callable[..., Any]] = {
    **{view: view for view in (np.ndarray.reshape, np.ndarray.ravel, np.ndarray.transpose)},
    **{view: _viewing(view) for view in (np.reshape, np.ravel, np.transpose, np.flip, np.flipud, np.fliplr)},
    np.ndarray.tolist: _to_list,
    np.asarray: lambda items, dtype=None: items if _is_already(items, dtype) else _array(settle(items), dtype),
}
