"""What NumPy's functions do to varying numbers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.problems.simulator.compiler import numbers, sequences, values
from mcdist.problems.simulator.compiler.code import current
from mcdist.problems.simulator.compiler.items import item, kept
from mcdist.problems.simulator.compiler.numbers import (
    Varying,
    both,
    by_lane,
    cast,
    either,
    intrinsic,
    negate,
)
from mcdist.problems.simulator.compiler.sequences import (
    Cursor,
    Generator,
    elements,
    largest,
    smallest,
    sort,
)
from mcdist.problems.simulator.compiler.sines import sine_or_cosine
from mcdist.problems.simulator.compiler.values import (
    Live,
    array,
    equal,
    look_up,
    own,
    select,
    settle,
    truth,
    varies,
)


def elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    if not any(map(values.is_sequence, arguments)):
        return function(*arguments)
    columns = np.broadcast_arrays(*[np.array(argument, object) for argument in arguments])
    results = [function(*row) for row in zip(*[column.flat for column in columns], strict=True)]
    return array(np.array(results, object).reshape(columns[0].shape))


def constant(value: Any) -> Any:
    """With real arrays for ours."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array(value.tolist())
    if isinstance(value, Generator | Cursor):
        return constant(elements(value))
    return type(value)(map(constant, value)) if type(value) in (tuple, list) else value


def _as(dtype: Any, value: Any) -> Any:
    dtype = np.dtype(dtype)
    value = cast(value, numbers.widest(dtype.type(0)))
    if not isinstance(value, Varying):
        return dtype.type(value).item()
    if dtype.kind in "iu" and dtype != np.int64:
        limits = np.iinfo(dtype)
        numbers.fail_if(either(value < limits.min, value > min(limits.max, 2**62)), f"overflows {dtype}")
    elif dtype == np.float32:
        wide = numbers.vector(float)
        narrow = wide.replace("double", "float")
        rounded = current().emit(f"fptrunc {wide} {value.name} to {narrow}")
        return Varying(float, current().emit(f"fpext {narrow} {rounded} to {wide}"))
    return value


def _array(items: Any, dtype: Any = None) -> Any:
    return array(items) if dtype is None else elementwise(functools.partial(_as, dtype), items)


def dtype_of(items: np.ndarray) -> np.dtype[Any]:
    return items.dtype if values.is_table(items) else np.dtype(numbers.widest(False, *items.flat))


def _is_already(items: Any, dtype: Any) -> bool:
    return isinstance(items, np.ndarray) and (dtype is None or dtype_of(items) == dtype)


def _minimum(a: Any, b: Any) -> Any:
    return select(either(a < b, a != a), a, b)


def _maximum(a: Any, b: Any) -> Any:
    return select(either(a > b, a != a), a, b)


def _clip(value: Any, a_min: Any = None, a_max: Any = None) -> Any:
    value = value if a_min is None else elementwise(_maximum, value, a_min)
    return value if a_max is None else elementwise(_minimum, value, a_max)


def _round(value: Any, decimals: int = 0) -> Any:
    def rounded(number: Any) -> Any:
        return cast(intrinsic("roundeven", float, number * 10.0**decimals) / 10.0**decimals, numbers.widest(number))

    return elementwise(rounded, value)


def divide(a: Any, b: Any) -> Any:
    """NumPy's division, which makes an infinity where Python's raises an error."""
    return numbers.instruction("fdiv", float, a, b)


def _search(table: Any, value: Any, side: str = "left") -> Any:
    if values.is_sequence(value):
        return elementwise(lambda each: _search(table, each, side), value)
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
    if choices:
        return elementwise(lambda flag, yes, no: select(truth(flag), yes, no), flags, *choices)
    return tuple(kept(places.ravel(), np.ravel(flags)) for places in np.indices(np.shape(flags)))


def _digitize(value: Any, bins: Any) -> Any:
    if bins[0] > bins[-1]:
        return len(bins) - _search(bins[::-1], value, "right")
    return _search(bins, value, "right")


def _interpolate(x: Any, xs: Any, ys: Any) -> Any:
    x = _clip(x, xs[0], xs[-1])
    left = _clip(_search(xs, x, "right") - 1, 0, len(xs) - 2)
    x0, x1, y0, y1 = (item(points, left + k) for points in (xs, ys) for k in (0, 1))
    return (y1 - y0) / (x1 - x0) * (x - x0) + y0


def _variance(items: list[Any]) -> Any:
    mean = sum(items) / len(items)
    return sum((x - mean) * (x - mean) for x in items) / len(items)


def _reduction(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def reduce(items: Any, axis: int | None = None) -> Any:
        items = np.array(items, object)
        if axis is None or items.ndim == 1:
            return function(list(items.flat))
        rows = np.moveaxis(items, axis, -1)
        results = [function(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
        return array(np.array(results, object).reshape(rows.shape[:-1]))

    return reduce


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own function serves, as it never looks at the numbers."""
    return lambda *arguments, **keywords: array(function(*arguments, **keywords))


def rounding(name: str) -> Callable[[Any], Any]:
    return lambda x: intrinsic(name, float, x) if x.kind is float else x


def _universal(function: Any, *arguments: Any) -> Any:
    return elementwise(lambda *row: (_UNIVERSAL[function] if varies(row) else function)(*row), *arguments)


_IN_C = "tan asin acos atan atan2 sinh cosh tanh exp expm1 log1p log2 log10 pow hypot cbrt fmod".split()
FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(by_lane, name) for name in _IN_C},
    **{name: functools.partial(sine_or_cosine, name) for name in ("sin", "cos")},
    **{name: functools.partial(intrinsic, name, float) for name in ("sqrt", "fabs", "copysign")},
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
    np.divide: divide,
    np.floor_divide: operator.floordiv,
}
_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: sum,
    np.prod: math.prod,
    np.mean: lambda items: sum(items) / len(items),
    np.min: lambda items: functools.reduce(_minimum, items),
    np.max: lambda items: functools.reduce(_maximum, items),
    np.argmin: lambda items: smallest(range(len(items)), key=items.__getitem__),
    np.argmax: lambda items: largest(range(len(items)), key=items.__getitem__),
    np.var: _variance,
    np.std: lambda items: intrinsic("sqrt", float, _variance(items)),
    np.any: sequences.FUNCTIONS[any],
    np.all: sequences.FUNCTIONS[all],
    np.count_nonzero: lambda items: sum(map(truth, items)),
    np.linalg.norm: lambda items: intrinsic("sqrt", float, sum(x * x for x in items)),
}
_REARRANGING = (np.append, np.concatenate, np.stack, np.hstack, np.roll, np.flip, np.cumsum, np.diff, np.dot, np.outer)

# Called where an argument varies.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_universal, function) for function in _UNIVERSAL},
    **{function: _reduction(reduce) for function, reduce in _REDUCTIONS.items()},
    **{function: _rearranging(function) for function in _REARRANGING},
    **{t: functools.partial(_as, t) for t in (np.bool_, np.int8, np.int32, np.int64, np.float32, np.float64)},
    **dict.fromkeys((np.array, np.copy, np.ndarray.astype), _array),
    np.round: _round,
    np.clip: _clip,
    np.where: _where,
    np.nonzero: _where,
    np.flatnonzero: lambda flags: kept(range(np.size(flags)), np.ravel(flags)),
    np.interp: _interpolate,
    np.digitize: _digitize,
    np.argsort: lambda items: array(sort(range(len(items)), key=items.__getitem__)),
    np.array_equal: lambda a, b: np.shape(a) == np.shape(b) and equal(list(np.ravel(a)), list(np.ravel(b))),
    np.sort: lambda items: array(sort(items)),
    np.searchsorted: _search,
    np.full: lambda shape, value: array(np.full(shape, np.array(value, object))),
    np.zeros_like: lambda like, dtype=None: _array(np.zeros(np.shape(like)), dtype or dtype_of(like)),
    np.shape: lambda value: np.array(value, object).shape,
    np.broadcast_to: lambda value, shape: array(np.broadcast_to(np.array(value, object), shape)),
    np.ndarray.flatten: lambda items: array(items.ravel()),
}

# Called on constants too, since what they give may be written to in place of the original.
VIEWS: dict[Any, Callable[..., Any]] = {
    **{view: view for view in (np.ndarray.reshape, np.ndarray.ravel, np.ndarray.transpose)},
    np.ndarray.tolist: lambda items: own(items.tolist()),
    np.asarray: lambda items, dtype=None: items if _is_already(items, dtype) else _array(settle(items), dtype),
}
