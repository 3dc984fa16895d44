"""NumPy's sums, extremes and norms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import both, typed
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers.comparing import equal, truth
from mcdist.compiler.containers.folds import all_of, any_of, largest, smallest
from mcdist.compiler.containers.values import array, entries, objects
from mcdist.compiler.functions import sums
from mcdist.compiler.functions.arrays.searching import sortable
from mcdist.compiler.functions.arrays.ufuncs import elementwise, maximum, minimum, universal

Adder = Callable[[list[Any]], Any]


def _sum(items: list[Any], add: Adder) -> Any:
    return add(list(map(summable, items)))


def summable(number: Any) -> Any:
    """NumPy adds up bools and small integers in 64 bits."""
    return typed(np.sum, lambda x: x, number)


def _mean(items: list[Any], add: Adder) -> Any:
    return _sum(items, add) / len(items)


def norm(items: Any, ord: Any = None, axis: int | None = None) -> Any:
    if ord is not None and axis is None and objects(items).ndim > 1:
        raise Unsupported("takes the norm of a matrix")
    sizes = elementwise(lambda x: abs(x * 1.0), items)
    return reduction(_NORMS[2 if ord is None else ord])(sizes, axis)


def are_equal(first: Any, second: Any) -> Any:
    a, b = entries(first), entries(second)
    return a.shape == b.shape and functools.reduce(both, map(truth, map(equal, a.flat, b.flat)), True)


def _variance(items: list[Any], add: Adder) -> Any:
    mean = _mean(items, add)
    return add([(x - mean) * (x - mean) for x in items]) / len(items)


def reduction(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def reduce(items: Any, axis: int | None = None) -> Any:
        items = entries(items)
        if axis is None:
            return function(list(items.flat))
        rows = np.moveaxis(items, axis, -1)
        results = [function(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
        return array(np.array(results, object).reshape(rows.shape[:-1]))

    return reduce


def summation(function: Callable[[list[Any], Adder], Any]) -> Callable[..., Any]:
    """NumPy goes through memory in order, and adds pairwise only along the axis that it takes innermost."""

    def reduce(items: Any, axis: int | None = None) -> Any:
        items = entries(items)
        if axis is None:
            return function(list(items.ravel("K")), sums.pairwise)
        strides = [stride for stride, length in zip(items.strides, items.shape, strict=True) if length > 1]
        add = sums.pairwise if items.strides[axis] <= min(strides, default=0) else sums.in_turn
        return reduction(lambda row: function(row, add))(items, axis)

    return reduce


REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.prod: lambda items: math.prod(map(summable, items)),
    np.min: lambda items: functools.reduce(minimum, items),
    np.max: lambda items: functools.reduce(maximum, items),
    np.argmin: lambda items: smallest(range(len(items)), key=sortable(items).__getitem__),
    np.argmax: lambda items: largest(range(len(items)), key=sortable(items).__getitem__),
    np.any: any_of,
    np.all: all_of,
    np.count_nonzero: lambda items: sum(map(truth, items)),
}
SUMMATIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda items, add: universal(np.sqrt, _variance(items, add)),
}
_NORMS: dict[float, Callable[..., Any]] = {
    1: sums.pairwise,
    2: lambda sizes: universal(np.sqrt, sums.in_turn([x * x for x in sizes])),
    math.inf: REDUCTIONS[np.max],
}
