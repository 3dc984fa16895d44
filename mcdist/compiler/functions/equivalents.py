"""Functions whose compiled form is plain Python, which is traced in their place.

Each takes the arguments of the real one, or fewer. Python takes the real one, so the two are compared as a run goes.
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.containers.values import by_case
from mcdist.compiler.functions import heaps

_FACTORIALS = np.array([math.factorial(n) for n in range(21)])


def _map(function: Callable[..., Any], *columns: Any) -> Any:
    for row in zip(*columns, strict=False):
        yield function(*row)


def _filter(function: Callable[[Any], Any] | None, items: Any) -> Any:
    for each in items:
        if each if function is None else function(each):
            yield each


def _bisect_right(a: Any, x: Any) -> Any:
    low, high = 0, len(a)
    for _ in range(len(a).bit_length()):
        if low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if x < a[middle] else (middle + 1, high)
    return low


def _bisect_left(a: Any, x: Any) -> Any:
    low, high = 0, len(a)
    for _ in range(len(a).bit_length()):
        if low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if a[middle] < x else (low, middle)
    return low


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must not be negative")
    a, b = float(a), float(b)
    gap = abs(b - a)
    is_near = gap <= abs(rel_tol * b) or gap <= abs(rel_tol * a) or gap <= abs_tol
    return a == b or (not math.isinf(a) and not math.isinf(b) and is_near)


def _factorial(n: Any) -> Any:
    if n < 0:
        raise ValueError("no factorial of a negative number")
    return int(_FACTORIALS[n + 0])  # NumPy would take a bool for a mask


def _running(combine: Callable[[Any, Any], Any], a: Any) -> Any:
    found = np.array(a)
    for place in range(1, len(found)):
        found[place] = combine(found[place - 1], found[place])
    return found


def _cumprod(a: Any) -> Any:
    items = np.array(a).ravel()
    return _running(np.multiply, np.array([np.prod(items[:1]), *items[1:]]))


def _median(a: Any) -> Any:
    ordered = np.sort(np.array(a).ravel())
    return np.mean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1])


def _average(a: Any, *, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a)
    if np.shape(weights) != np.shape(a) or np.sum(weights) == 0:
        raise ValueError("the weights must have the shape of the numbers, and a sum other than 0")
    return np.sum(np.array(a, float) * np.array(weights, float)) / np.sum(np.array(weights, float))


def _is_in(element: Any, test_elements: Any) -> Any:
    found = np.logical_and(np.array(element), False)  # of its shape
    for each in np.array(test_elements).ravel():
        found = np.logical_or(found, np.array(element) == each)
    return found


@by_case
def with_initial(reduction: Callable[[Any], Any], initial: Any, a: Any) -> Any:
    """np.max(a, initial=initial), or the same for np.min."""
    items = np.array(a).flatten()
    return reduction(np.concatenate([np.full(1, initial, items.dtype), items]))


class VaryingCounter:
    """A `collections.Counter` of things that vary, for its methods that give them all."""

    python = Counter

    def __init__(self, things: Any) -> None:
        self.pairs: list[tuple[Any, int]] = []
        for thing in things:
            place = 0
            while place < len(self.pairs) and [self.pairs[place][0]] != [thing]:
                place += 1
            if place < len(self.pairs):
                self.pairs[place] = self.pairs[place][0], self.pairs[place][1] + 1
            else:
                self.pairs.append((thing, 1))

    def __len__(self) -> int:
        """Never called: an object that has it is refused as a test, and not taken for true."""
        return len(self.pairs)

    def keys(self) -> Any:
        return [thing for thing, _ in self.pairs]

    def values(self) -> Any:
        return [count for _, count in self.pairs]

    def items(self) -> Any:
        return list(self.pairs)

    def most_common(self, n: int | None = None) -> Any:
        ranked = sorted(self.pairs, key=lambda pair: pair[1], reverse=True)
        return ranked if n is None else ranked[: max(n, 0)]


# Traced whatever their arguments are, as they call a function or change a list.
ALWAYS: dict[Any, Callable[..., Any]] = {map: _map, filter: _filter, **heaps.FUNCTIONS}

# Traced where an argument varies.
ON_VARYING: dict[Any, Callable[..., Any]] = {
    bisect.bisect_right: _bisect_right,
    bisect.bisect_left: _bisect_left,
    math.isclose: _is_close,
    math.factorial: _factorial,
    np.cumprod: _cumprod,
    np.median: _median,
    np.average: _average,
    np.isin: _is_in,
    np.isinf: lambda x: np.abs(x) == math.inf,
    np.ptp: lambda a: np.max(a) - np.min(a),
    np.amax: lambda a, axis=None: np.max(a, axis),
    np.amin: lambda a, axis=None: np.min(a, axis),
    np.matmul: lambda a, b, /: np.array(a) @ np.array(b),
    np.logical_xor: lambda a, b, /: np.logical_not(a) != np.logical_not(b),
    np.ones_like: lambda a, dtype=None: np.full(np.shape(a), 1, np.zeros_like(a, dtype).dtype),
    np.full_like: lambda a, fill_value, dtype=None: np.full(np.shape(a), fill_value, np.zeros_like(a, dtype).dtype),
    np.size: lambda a: math.prod(np.shape(a)),
    np.trace: lambda a: np.sum(np.diagonal(a)),
}
