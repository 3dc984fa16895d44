"""The types that a number may have in plain Python. They are few in compiled code, but NumPy's have rules of their own.

Which type an operation gives is found by trying it on an example of each.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Types = frozenset[type]
_NUMPYS: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64}


@functools.lru_cache(maxsize=256)
def kind_of_type(number_type: type) -> Any:
    """bool, int or float, or None for what is no number."""
    if number_type in (bool, np.bool_):
        return bool
    if issubclass(number_type, int | np.integer):
        return int
    return float if issubclass(number_type, float | np.floating) else None


@functools.lru_cache
def widest_type(types: Types) -> type:
    return max(types, key=lambda each: (list(_NUMPYS).index(kind_of_type(each)), np.dtype(each).itemsize, str(each)))


def in_numpy(types: Types) -> Types:
    return frozenset(each if issubclass(each, np.generic) else _NUMPYS[kind_of_type(each)] for each in types)


def promoted(entries: Iterable[Types]) -> Types:
    """Those of an array with such entries."""
    common = frozenset[type]([np.bool_])
    for types in dict.fromkeys(entries):
        common = frozenset(np.promote_types(a, b).type for a in common for b in in_numpy(types))
    return common


def results(function: Callable[..., Any], examples: list[list[Any]]) -> Types:
    """`examples` has some for each argument. If the function takes none of them, its error is raised."""
    found, errors = set(), []
    for arguments in itertools.product(*examples):
        try:
            with np.errstate(all="ignore"):
                found.add(type(function(*arguments)))
        except (TypeError, ValueError, ArithmeticError) as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return frozenset(found)
