"""NumPy's sums, extremes and norms. Each is defined once, on a line: a list of numbers, or a flat array in memory."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import both, either
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers.comparing import equal, truth
from mcdist.compiler.containers.folds import extreme
from mcdist.compiler.containers.values import array, entries, object_array
from mcdist.compiler.functions import sums
from mcdist.compiler.functions.arrays import long_reductions
from mcdist.compiler.functions.arrays.searching import sortable
from mcdist.compiler.functions.arrays.ufuncs import elementwise, maximum, minimum, universal
from mcdist.compiler.functions.sums import summable
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.stored import Stored

Line = list[Any] | Stored
Adder = Callable[[Line], Any]


def _folded(function: Callable[[Any, Any], Any], line: Line, first: Any) -> Any:
    if isinstance(line, Stored):
        return memory.reduced(line, function, first)
    return functools.reduce(function, line, first)


def _first_and_rest(line: Line) -> tuple[Any, Line]:
    if isinstance(line, Stored):
        return long_reductions.at(line, 0), long_reductions.rest(line)
    return line[0], line[1:]


def _mapped(function: Callable[[Any], Any], line: Line) -> Line:
    return memory.computed(line.shape, function, line) if isinstance(line, Stored) else list(map(function, line))


def pairwise(line: Line) -> Any:
    return long_reductions.pairwise(line) if isinstance(line, Stored) else sums.pairwise(list(map(summable, line)))


def in_turn(line: Line) -> Any:
    return long_reductions.in_turn(line) if isinstance(line, Stored) else sums.in_turn(list(map(summable, line)))


def _count_nonzero(line: Line) -> Any:
    return memory.count(line, truth) if isinstance(line, Stored) else sum(map(truth, line))


def _place_of_best(better: Callable[[Any, Any], Any], line: Line) -> Any:
    if isinstance(line, Stored):
        return long_reductions.place_of_best(better, line)
    return extreme(better, range(len(line)), key=sortable(line).__getitem__)


def _best(of_two: Callable[[Any, Any], Any], line: Line) -> Any:
    first, rest = _first_and_rest(line)
    return _folded(of_two, rest, first)


def _product(line: Line) -> Any:
    first, rest = _first_and_rest(line)
    return _folded(lambda total, number: total * summable(number), rest, summable(first))


def _mean(line: Line, add: Adder) -> Any:
    return add(line) / len(line)


def _variance(line: Line, add: Adder) -> Any:
    mean = _mean(line, add)
    return _mean(_mapped(lambda x: (x - mean) * (x - mean), line), add)


def norm(items: Any, ord: Any = None, axis: int | None = None) -> Any:
    if ord is not None and axis is None and object_array(items).ndim > 1:
        raise Unsupported("takes the norm of a matrix")
    sizes = elementwise(lambda x: abs(x * 1.0), items)
    return reduction(_NORMS[2 if ord is None else ord])(sizes, axis)


def are_equal(first: Any, second: Any) -> Any:
    a, b = entries(first), entries(second)
    return a.shape == b.shape and functools.reduce(both, map(truth, map(equal, a.flat, b.flat)), True)


def reduction(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    """For a short array, whole or along an axis."""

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
            return function(list(items.ravel("K")), pairwise)
        strides = [stride for stride, length in zip(items.strides, items.shape, strict=True) if length > 1]
        add = pairwise if items.strides[axis] <= min(strides, default=0) else in_turn
        return reduction(lambda row: function(row, add))(items, axis)

    return reduce


REDUCTIONS: dict[Any, Callable[[Line], Any]] = {
    np.prod: _product,
    np.min: functools.partial(_best, minimum),
    np.max: functools.partial(_best, maximum),
    np.argmin: functools.partial(_place_of_best, operator.lt),
    np.argmax: functools.partial(_place_of_best, operator.gt),
    np.any: lambda line: _folded(lambda found, number: either(found, truth(number)), line, False),
    np.all: lambda line: _folded(lambda holds, number: both(holds, truth(number)), line, True),
    np.count_nonzero: _count_nonzero,
}
# These also take the way in which NumPy would add up the line.
SUMMATIONS: dict[Any, Callable[[Line, Adder], Any]] = {
    np.sum: lambda line, add: add(line),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda line, add: universal(np.sqrt, _variance(line, add)),
}
_NORMS: dict[float, Callable[..., Any]] = {
    1: sums.pairwise,
    2: lambda sizes: universal(np.sqrt, sums.in_turn([x * x for x in sizes])),
    math.inf: REDUCTIONS[np.max],
}
