"""The types that a number may have in plain Python. They are few in compiled code, but NumPy's have rules of their own.

Which type an operation gives is found by trying it on an example of each.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

import numpy as np

from mcdist.compiler.known import OPERATOR_METHODS, overrides

Types = frozenset[Any]  # of types
_NUMPYS: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64}
NUMPY_TYPES = (
    np.bool_,
    np.int8,
    np.uint8,
    np.int16,
    np.uint16,
    np.int32,
    np.uint32,
    np.int64,
    np.uint64,
    np.float32,
    np.float64,
)
_CONVERSIONS = [f"__{name}__" for name in "bool int float index round trunc floor ceil hash getattribute".split()]


class Tagged(int):
    """A subclass of this computes as an int, but may raise `Misuse` where it is compared or looked up."""


class IntMember(int):
    """Stands for the members of any enum of integers, of which compiled code keeps only the value."""


class FloatMember(float):
    """The same for an enum of floats."""


MEMBERS = {int: IntMember, float: FloatMember}


_KINDS: dict[type, type] = {
    **{kind: kind for kind in _NUMPYS},
    **{np.dtype(code).type: int for code in np.typecodes["AllInteger"]},
    **dict.fromkeys((np.float16, np.float32, np.float64), float),
    np.bool_: bool,
}


@functools.lru_cache(maxsize=256)
def kind_of_type(number_type: Any) -> Any:
    """bool, int or float, or None for what is no number. A subclass that computes in its own way is none."""
    if number_type in _KINDS:
        return _KINDS[number_type]
    if issubclass(number_type, Tagged):
        return int
    methods = [*OPERATOR_METHODS, *_CONVERSIONS, *([] if issubclass(number_type, Enum) else ["__new__", "__init__"])]
    for kind in (int, float):
        if issubclass(number_type, kind) and not overrides(number_type, kind, methods):
            return kind
    return None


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
