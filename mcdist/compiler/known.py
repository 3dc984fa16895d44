"""The types whose behaviour the compiler models. A subclass counts only if it changes none of that behaviour.

Any other object is a constant, which Python itself is asked about. It is refused where it meets a number that varies.
"""

import functools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from mcdist.compiler.code import Unsupported

_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift".split()
COMPARISONS = [f"__{name}__" for name in ("lt", "le", "eq", "ne", "gt", "ge")]
OPERATOR_METHODS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("neg", "pos", "abs", "invert")),
    *COMPARISONS,
]
_TUPLE_METHODS = [
    f"__{name}__" for name in "iter reversed len getitem contains bool hash init getattr getattribute array".split()
]


class Live(np.ndarray):
    """A flat table of ours, which compiled code reads in place and unchecked. It may be changed between calls."""


class Private(list[Any]):
    """A list of the compiler's own, such as a generator's words, which the user's code never sees."""


class StandIn:
    """What the tracer has in place of one of Python's objects. Python must not be asked about it."""

    def held(self) -> tuple[Any, ...]:
        """All that can be reached through it."""
        return ()

    def _refuse(self, *_: Any) -> NoReturn:
        raise unknown_type(self)

    __bool__ = __eq__ = __hash__ = _refuse


_CONTAINERS: dict[type, type] = {
    tuple: tuple,
    **dict.fromkeys((list, Private), list),
    **dict.fromkeys((np.ndarray, np.memmap, Live), np.ndarray),
    **dict.fromkeys((dict, OrderedDict, defaultdict, Counter, MappingProxyType), dict),
    **dict.fromkeys((set, frozenset), set),
}
_DICTS: tuple[dict[Any, Any], ...] = ({}, OrderedDict())
DICT_VIEWS = tuple(type(view) for each in _DICTS for view in (each.keys(), each.values(), each.items()))


def overrides(cls: type, base: type, methods: Iterable[str]) -> bool:
    """Whether the class has its own form of any of these methods."""
    return any(_method(cls, name) is not _method(base, name) for name in methods)


def _method(cls: type, name: str) -> Any:
    return next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), None)


def own_method(value: Any, name: str) -> Any:
    """A named tuple's own form of an operator, if it has one."""
    return _method(type(value), name) if is_a(value, tuple) and overrides(type(value), tuple, [name]) else None


def _is_named_tuple(cls: type) -> bool:
    made = next((each for each in cls.__mro__ if "_fields" in vars(each)), None)
    is_built_alike = made is not None and not overrides(cls, made, ["__new__", "_make", "_replace", "_asdict"])
    return issubclass(cls, tuple) and is_built_alike and not overrides(cls, tuple, _TUPLE_METHODS)


@functools.lru_cache(maxsize=256)
def _container_of(cls: Any) -> type | None:
    return _CONTAINERS.get(cls) or (tuple if _is_named_tuple(cls) else None)


def is_a(value: Any, *containers: type) -> bool:
    """Whether it behaves just as one of these: tuple, list, np.ndarray, dict or set."""
    cls: Any = type(value)
    return _container_of(cls) in containers


def is_tuple_type(cls: Any) -> bool:
    return isinstance(cls, type) and _container_of(cls) is tuple


def is_sequence(value: Any) -> bool:
    cls: Any = type(value)
    container = _container_of(cls)
    return container is tuple or container is list or (container is np.ndarray and value.ndim > 0)


def is_table(value: Any) -> bool:
    """Whether it is an array of constants. One that the traced code makes has the dtype `object`."""
    return is_a(value, np.ndarray) and value.dtype != object


def unknown_type(value: Any) -> Unsupported:
    if isinstance(value, StandIn):
        return Unsupported("uses an iterator, a range or a value that varies in a way that has no compiled form")
    return Unsupported(
        f"uses an object of type {type(value).__name__} in a way that has no compiled form",
        "Make it a plain number, tuple, list, dict or array beforehand, or give the Simulator compile=False.",
    )
