"""NumPy's functions that treat each number of an array alike."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import exponentials, numbers, scalars
from mcdist.compiler.arithmetic.numbers import both, by_lane, compute, either, negate, typed
from mcdist.compiler.arithmetic.polynomials import Library
from mcdist.compiler.arithmetic.sines import sine_or_cosine
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers.comparing import truth
from mcdist.compiler.containers.items import compressed
from mcdist.compiler.containers.values import array, dtype_of, entries, object_array, select, varies
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.stored import Stored


def elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    if all(map(numbers.kind_of, arguments)):
        return function(*arguments)
    if any(isinstance(each, Stored) for each in arguments):
        return _in_a_loop(function, arguments)
    columns = np.broadcast_arrays(
        *[object_array(each) if numbers.kind_of(each) else entries(each) for each in arguments]
    )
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


def minimum(a: Any, b: Any) -> Any:
    return select(either(a < b, a != a), a, b)


def maximum(a: Any, b: Any) -> Any:
    return select(either(a > b, a != a), a, b)


def clip(value: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a_min, a_max = (min, max) if a_min is None and a_max is None else (a_min, a_max)
    if a_min is not None:
        value = universal(np.maximum, value, a_min)
    if a_max is not None:
        value = universal(np.minimum, value, a_max)
    return array(value) if a_min is None and a_max is None else value


def round_to(value: Any, decimals: int = 0) -> Any:
    """In the number's own precision at each step, as NumPy does."""
    scale = 10.0 ** abs(decimals)

    def rounded(number: Any) -> Any:
        types = scalars.results(lambda x: np.round(x, decimals), [[to(1) for to in numbers.types_of(number)]])
        if numbers.kind_of(number) is not float and decimals >= 0:
            return numbers.labelled(number, types)
        if decimals < 0:
            return numbers.checked_as(universal(np.rint, number / scale) * scale, types)
        return numbers.checked_as(universal(np.rint, number * scale) / scale, types)

    return elementwise(rounded, value)


def where(flags: Any, *choices: Any) -> Any:
    def choose(flag: Any, yes: Any, no: Any) -> Any:
        return typed(lambda *both: np.where(True, *both)[()], functools.partial(select, truth(flag)), yes, no)

    if choices:
        return elementwise(choose, flags, *choices)
    flags = entries(flags)
    return tuple(compressed(places.ravel(), flags.ravel()) for places in np.indices(flags.shape))


def rounding(name: str) -> Callable[[Any], Any]:
    return lambda x: numbers.rounded(name, x) if x.kind is float else x


def universal(function: Any, *arguments: Any) -> Any:
    if len(arguments) > function.nin:
        raise Unsupported("gives NumPy an `out` array")

    def single(*row: Any) -> Any:
        return typed(function, UNIVERSAL[function], *row) if varies(row) else function(*row)

    return elementwise(single, *arguments)


_IN_C = "tan asin acos atan atan2 sinh cosh tanh expm1 log1p log2 log10 pow hypot cbrt fmod".split()


def float_functions(library: Library) -> dict[str, Callable[..., Any]]:
    """By name, those that both NumPy and `math` have. The two differ in how they call the C library."""
    return {
        **{name: functools.partial(library, name) for name in _IN_C},
        **{name: functools.partial(sine_or_cosine, library, name) for name in ("sin", "cos")},
        "exp": functools.partial(exponentials.exp, library),
        **{name: functools.partial(compute, name, float) for name in ("fabs", "copysign")},
    }


# NumPy's functions of single numbers.
UNIVERSAL: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): function for name, function in float_functions(by_lane).items()},
    **{getattr(np, name): rounding(name) for name in ("floor", "ceil", "trunc")},
    np.log: functools.partial(exponentials.log, by_lane),
    np.sqrt: functools.partial(compute, "sqrt", float),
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
