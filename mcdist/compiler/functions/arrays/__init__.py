"""What NumPy's functions do to varying numbers: the tables of those that compile."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.scalars import NUMPY_TYPES
from mcdist.compiler.containers.constants import on_constants
from mcdist.compiler.containers.items import compressed
from mcdist.compiler.containers.values import array, dtype_of, entries, flattened, native, object_array, varies
from mcdist.compiler.functions.arrays.reductions import REDUCTIONS, SUMMATIONS, are_equal, norm, reduction, summation
from mcdist.compiler.functions.arrays.searching import argsort, bincount, digitize, interpolate, rank, search, sortable
from mcdist.compiler.functions.arrays.shapes import (
    REARRANGING,
    VIEWING,
    array_of,
    as_array,
    as_type,
    rearranging,
    to_list,
    viewing,
    without_axes,
)
from mcdist.compiler.functions.arrays.ufuncs import (
    UNIVERSAL,
    clip,
    elementwise,
    float_functions,
    round_to,
    rounding,
    universal,
    where,
)
from mcdist.compiler.functions.sequences import sort
from mcdist.compiler.functions.sums import summable
from mcdist.compiler.storage.aliases import snapshot

__all__ = [
    "FUNCTIONS",
    "METHODS",
    "VIEWING",
    "VIEWS",
    "are_equal",
    "elementwise",
    "float_functions",
    "rank",
    "round_to",
    "rounding",
    "without_axes",
]

# Called where an argument varies.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(universal, function) for function in UNIVERSAL},
    **{function: reduction(reduce) for function, reduce in REDUCTIONS.items()},
    **{function: summation(reduce) for function, reduce in SUMMATIONS.items()},
    **{function: rearranging(function) for function in REARRANGING},
    **dict.fromkeys((np.array, np.ndarray.astype), array_of),
    np.copy: array,
    np.round: round_to,
    np.clip: clip,
    np.ndarray.clip: lambda items, min=None, max=None: clip(items, min, max),
    np.where: where,
    np.nonzero: where,
    np.flatnonzero: lambda flags: compressed(np.arange(entries(flags).size), entries(flags).ravel()),
    np.interp: interpolate,
    np.digitize: digitize,
    np.argsort: argsort,
    np.bincount: bincount,
    np.linalg.norm: norm,
    np.cumsum: lambda items, axis=None: array(np.cumsum(elementwise(summable, items), axis)),
    np.sort: lambda items: array(sort(sortable(entries(items)))),
    np.searchsorted: search,
    np.full: lambda shape, fill_value, dtype=None: array_of(np.full(shape, entries(fill_value)), dtype),
    np.zeros_like: lambda like, dtype=None: array_of(
        np.zeros(object_array(like).shape), dtype or dtype_of(entries(like))
    ),
    np.shape: lambda value: object_array(value).shape,
    np.broadcast_to: lambda value, shape: snapshot(array(np.broadcast_to(entries(value), shape)), value),
    np.ndarray.flatten: lambda items: array(items.ravel()),
}

# Called on constants too, since what they give may be written to in place of the original.
VIEWS: dict[Any, Callable[..., Any]] = {
    **{view: viewing(view) for view in VIEWING},
    np.ndarray.copy: lambda items: array(items) if varies(items) else on_constants(np.ndarray.copy, items),
    np.ndarray.tolist: to_list,
    np.ndarray.item: lambda items: native(items.reshape(1)[0]),
    np.asarray: as_array,
    **{each: functools.partial(as_type, each) for each in NUMPY_TYPES},
    np.empty: functools.partial(on_constants, np.zeros),
    np.empty_like: lambda like, dtype=None: FUNCTIONS[np.zeros_like](flattened(like), dtype),
}

# An array's methods that take the arguments of NumPy's function of that name.
METHODS = """
    all any argmax argmin argsort cumprod cumsum diagonal dot max mean min nonzero prod repeat round
    searchsorted squeeze std sum swapaxes take trace var
""".split()
