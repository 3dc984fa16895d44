"""Batches of observations: an array with a row for each, or dicts and tuples of such arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

Observation = Any  # what an env shows at a step, or a simulator's state: the user's own type
Observations = Any  # a batch
IMMUTABLE_TYPES = frozenset([bool, int, float, str, *np.sctypeDict.values()]) - {np.void}


def is_immutable(value: object) -> bool:
    """Whether it is a number, a text or a flat tuple of such. It then needs no copy, and cannot be changed."""
    return type(value) in IMMUTABLE_TYPES or (type(value) is tuple and IMMUTABLE_TYPES.issuperset(map(type, value)))


def join(function: Callable[[Sequence[Observation]], object], items: Sequence[Observation]) -> Observations:
    """Apply a function to each part of the items, which are nested alike. `np.array` stacks observations."""
    first = items[0]
    if type(first) is np.ndarray:  # the usual case, which the next test is slow to pass over
        return function(items)
    if isinstance(first, Mapping):
        return {key: join(function, [item[key] for item in items]) for key in first}
    if isinstance(first, tuple):
        return tuple(join(function, parts) for parts in zip(*items, strict=True))
    return function(items)


def take(batch: Observations, rows: np.ndarray) -> Observations:
    """A copy of these rows."""
    return join(lambda parts: np.asarray(parts[0]).take(rows, axis=0), [batch])


def unstack(batch: Observations) -> list[Observation]:
    """Each observation, as a single env gives it."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in unstack(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(unstack, batch), strict=True))
    return batch.tolist() if batch.ndim == 1 else list(batch.copy())


def to_arrow(batch: Observations) -> pa.Array:
    """Each axis becomes a list of fixed size. A dict becomes a struct, and so does a tuple, with fields 0, 1, ..."""
    if isinstance(batch, Mapping | tuple):
        parts = batch if isinstance(batch, Mapping) else dict(enumerate(batch))
        return pa.StructArray.from_arrays(list(map(to_arrow, parts.values())), list(map(str, parts)))
    if batch.ndim == 1:
        return pa.array(batch)
    inner = batch.reshape(math.prod(batch.shape[:2]), *batch.shape[2:])
    return pa.FixedSizeListArray.from_arrays(to_arrow(inner), batch.shape[1])


def from_arrow(column: pa.Array) -> Observations:
    if pa.types.is_struct(column.type):
        parts = dict(zip(column.type.names, map(from_arrow, column.flatten()), strict=True))
        return tuple(parts.values()) if list(parts) == list(map(str, range(len(parts)))) else parts
    if pa.types.is_fixed_size_list(column.type):
        inner = from_arrow(column.flatten())
        return inner.reshape(len(column), column.type.list_size, *inner.shape[1:])
    return column.to_numpy(zero_copy_only=False)
