"""A pandas Series as a constant. pandas is never imported here: where there is a Series, the user has done that."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers import items, values
from mcdist.compiler.containers.constants import constant, on_constants
from mcdist.compiler.containers.values import Picked, apply, each_case, varies
from mcdist.compiler.functions import library
from mcdist.compiler.functions.arrays import rank
from mcdist.compiler.functions.operators import OPERATORS
from mcdist.compiler.known import StandIn, is_a

_AS_ARRAY = "Take its .to_numpy(), which goes by position."
_ATTRIBUTES = ("index", "name", "shape", "size", "values")
_METHODS = "cumprod cumsum dropna get max mean median min prod quantile std sum to_list to_numpy tolist var".split()
_REDUCTIONS = {name: getattr(np, name) for name in ("sum", "prod", "mean", "min", "max")}
_KEEP_LABELS = (np.cumsum, np.cumprod, np.clip, abs)
_READ_VALUES = (np.array, np.asarray, np.dot, np.sort, *_REDUCTIONS.values())
_ITERATE = (len, sum, min, max, list, tuple, sorted, zip, enumerate)


@dataclass(eq=False)
class Unlabelled(StandIn):
    """A Series that varies, of which compiled code keeps the values alone."""

    array: Any


@dataclass(eq=False)
class Indexer(StandIn):
    """`series.loc`, or else `series.iloc`."""

    series: Any
    by_label: bool


def _is_pandas(value: Any, *classes: str) -> bool:
    return any(type(value) is getattr(sys.modules.get("pandas"), name, None) for name in classes)


def is_series(value: Any) -> bool:
    return isinstance(value, Unlabelled) or _is_pandas(value, "Series")


def is_modelled(value: Any) -> bool:
    return is_series(value) or isinstance(value, Indexer) or _is_pandas(value, "DataFrame")


def _array(series: Any) -> Any:
    if isinstance(series, Unlabelled):
        return series.array
    if not (isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"):
        raise Unsupported(
            f"computes with a Series of {series.dtype}", "Give it .astype(float) or .tolist() beforehand."
        )
    return series.to_numpy()


def attribute(holder: Any, name: str) -> Any:
    if is_series(holder) and name in ("loc", "at", "iloc", "iat"):
        return Indexer(holder, by_label=not name.startswith("i"))
    if isinstance(holder, Unlabelled):
        return _attribute_of_unlabelled(holder, name)
    if name in _METHODS and not isinstance(holder, Indexer):
        return values.direct(lambda *given, **named: _on_constants(getattr(holder, name), given, named))
    if name in _ATTRIBUTES or (_is_pandas(holder, "DataFrame") and name in holder and not hasattr(type(holder), name)):
        return getattr(holder, name)
    raise Unsupported(f"asks pandas for .{name}", "Work that out beforehand, or take .to_numpy().")


def _on_constants(method: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if varies((arguments, keywords)) or "inplace" in keywords:
        raise Unsupported(f"gives pandas' {method.__name__}() an argument for which it has no compiled form", _AS_ARRAY)
    if method.__name__ == "to_numpy":  # which may be a view, and so is not the traced code's to write to
        return method(*arguments, **keywords)
    return on_constants(method, *arguments, **keywords)


def _attribute_of_unlabelled(series: Unlabelled, name: str) -> Any:
    if name in _REDUCTIONS:
        return values.direct(lambda: call(_REDUCTIONS[name], series))
    if name in ("cumsum", "cumprod"):
        return values.direct(lambda: call(getattr(np, name), series))
    if name == "tolist":
        return values.direct(lambda: _as_list(series))
    if name not in ("values", "to_numpy"):
        raise Unsupported(f"asks a Series that varies for .{name}", _AS_ARRAY)
    array = apply(lambda case: values.snapshot(values.array(case), ()), series.array)
    return array if name == "values" else values.direct(lambda: array)


def item(holder: Any, key: Any) -> Any:
    """holder[key]. Brackets on a Series take labels, but for a slice of integers."""
    if isinstance(key, Picked):
        return each_case(lambda case: item(holder, case), key)
    series = holder.series if isinstance(holder, Indexer) else holder
    by_label = holder.by_label if isinstance(holder, Indexer) else not isinstance(key, slice)
    if not varies((series, key)):
        indexer = (series.loc if by_label else series.iloc) if isinstance(holder, Indexer) else series
        return indexer[constant(key)]
    if not is_series(series):
        raise Unsupported("indexes a DataFrame by something that varies", _AS_ARRAY)
    if by_label:
        return items.item(_array(series), _position(series, key))
    if holder is series and not isinstance(series, Unlabelled) and series.index.dtype.kind == "f":
        raise Unsupported("slices a Series whose labels are floats", "Write .iloc before the brackets.")
    found = items.item(_array(series), key)
    return found if numbers.kind_of(found) else Unlabelled(found)


def _position(series: Any, label: Any) -> Any:
    if isinstance(series, Unlabelled) or numbers.kind_of(label) is not int or series.index.dtype.kind != "i":
        raise Unsupported(
            "looks up a Series by label, where that cannot be compiled", "For a position, write .iloc[i]."
        )
    if not series.index.is_unique:
        raise Unsupported("looks up a Series that has a label twice", "For a position, write .iloc[i].")
    labels = series.index.to_numpy()
    if np.array_equal(labels, labels[0] + np.arange(len(labels))):
        place = values.native(label) - int(labels[0])
        numbers.fail_unless(numbers.both(place >= 0, place < len(labels)), "looks up a label that the Series lacks")
        return place
    order = np.argsort(labels)
    place = rank(labels[order][:-1], label, "left")
    numbers.fail_unless(items.item(labels[order], place) == label, "looks up a label that the Series lacks")
    return items.item(order, place)


def _as_list(series: Any) -> Any:
    """Iteration gives Python's own numbers."""
    return apply(lambda array: library.call(np.ndarray.tolist, array), _array(series))


def iterated(value: Any) -> Any:
    return _as_list(value) if isinstance(value, Unlabelled) else value


def call(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """An operator or a listed function, where one argument is a Series and something varies."""
    if function in _ITERATE:
        return library.call(function, *map(iterated, arguments), **keywords)
    is_elementwise = function in _KEEP_LABELS or function in OPERATORS.values() or type(function) is np.ufunc
    if not (is_elementwise or function in _READ_VALUES) or sum(map(is_series, arguments)) > 1:
        raise Unsupported(f"calls {function.__name__}() on a Series, whose labels would count", _AS_ARRAY)
    for series in filter(is_series, arguments):
        apply(_check_complete, _array(series))
    result = library.call(function, *[_array(each) if is_series(each) else each for each in arguments], **keywords)
    return Unlabelled(result) if is_elementwise and not numbers.kind_of(result) else result


def _check_complete(array: Any) -> None:
    if is_a(array, np.ndarray) and values.dtype_of(array).kind == "f":
        has_gap = library.call(np.any, library.call(np.isnan, array))
        numbers.fail_if(numbers.cast(has_gap, bool), "computes with a Series that holds NaN (drop those beforehand)")
