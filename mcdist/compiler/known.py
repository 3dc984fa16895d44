"""The types whose behaviour the compiler models. A subclass counts only if it changes none of that behaviour.

Any other object is a constant, which Python itself is asked about. It is refused where it meets a number that varies.
"""

import functools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from types import MappingProxyType, MemberDescriptorType, SimpleNamespace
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
_OBJECT_METHODS = [f"__{name}__" for name in "new del getattr getattribute".split()]


class InputTable(np.ndarray):
    """A flat table of ours, which compiled code reads in place and unchecked. It may be changed between calls."""


class PrivateList(list[Any]):
    """A list of the compiler's own, such as a generator's words, which the user's code never sees."""


class StandIn:
    """What the tracer has in place of one of Python's objects. Python must not be asked about it."""

    def held(self) -> tuple[Any, ...]:
        """All that can be reached through it."""
        return ()

    def refusal(self) -> Unsupported:
        """Of a use that has no compiled form."""
        return Unsupported(
            "uses an iterator, a range or a value that varies in a way that has no compiled form",
            "Write a loop over it, or an `if` for each case. Or give the Simulator compile=False.",
        )

    def _refuse(self, *_: Any) -> NoReturn:
        raise unknown_type(self)

    __bool__ = __eq__ = __hash__ = _refuse


@dataclass(eq=False)
class Modelled(StandIn):
    """It stands for one object of this class."""

    cls: Any


@dataclass(eq=False)
class Instance(Modelled):
    """An object that the traced code has made, of a plain class. Its attributes are entries of a dict."""

    fields: dict[str, Any]

    def held(self) -> tuple[Any, ...]:
        return (self.fields,)


class Growing:
    """An Instance of a subclass stands for a list or the like whose length varies. `python` is that type."""

    python: Any


@dataclass(eq=False)
class PartialEntry(StandIn):
    """An entry that its dict has only in the lanes of `present`."""

    present: Any
    value: Any

    def held(self) -> tuple[Any, ...]:
        return (self.value,)


_CONTAINERS: dict[type, type] = {
    tuple: tuple,
    **dict.fromkeys((list, PrivateList), list),
    **dict.fromkeys((np.ndarray, np.memmap, InputTable), np.ndarray),
    **dict.fromkeys((dict, OrderedDict, defaultdict, Counter, MappingProxyType), dict),
    **dict.fromkeys((set, frozenset), set),
}
_DICTS: tuple[dict[Any, Any], ...] = ({}, OrderedDict())
DICT_VIEWS = tuple(type(view) for each in _DICTS for view in (each.keys(), each.values(), each.items()))


def overrides(cls: type, base: type, methods: Iterable[str]) -> bool:
    """Whether the class has its own form of any of these methods."""
    return any(class_attribute(cls, name) is not class_attribute(base, name) for name in methods)


def class_attribute(cls: type, name: str, default: Any = None) -> Any:
    """As the class or a base holds it, before any descriptor has had its say."""
    return next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), default)


def is_frozen(cls: type) -> bool:
    """Whether it is a frozen dataclass, with the `__setattr__` that it was given as such."""
    setter = next(each for each in cls.__mro__ if "__setattr__" in vars(each))
    return bool(getattr(vars(setter).get("__dataclass_params__"), "frozen", False))


def is_plain_class(cls: Any) -> bool:
    """Whether its objects are nothing but their attributes, and are made, read and written as Python's `object` is."""
    if type(cls) is not type or cls is object or overrides(cls, object, _OBJECT_METHODS):
        return cls is SimpleNamespace
    return is_frozen(cls) or not overrides(cls, object, ["__setattr__"])


def class_of(value: Any) -> Any:
    return value.cls if isinstance(value, Modelled) else type(value)


def fields_of(value: Any) -> dict[Any, Any]:
    """The entries of a dict, or the attributes of an object of a plain class, traced or real."""
    if type(value) is dict:
        return value
    if isinstance(value, Instance):
        return value.fields
    found = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        for name, member in vars(cls).items():
            if type(member) is MemberDescriptorType and not name.startswith("__") and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def is_record(value: Any) -> bool:
    """Whether it is a dict or a traced object, with the same keys in all lanes."""
    is_keyed = type(value) is dict or isinstance(value, Instance)
    return is_keyed and not any(isinstance(entry, PartialEntry) for entry in fields_of(value).values())


def own_method(value: Any, name: str) -> Any:
    """A named tuple's own form of an operator, if it has one."""
    is_own = is_a(value, tuple) and overrides(type(value), tuple, [name])
    return class_attribute(type(value), name) if is_own else None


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


def unknown_type(value: Any) -> Exception:
    if value is None:  # Python's own error, and so no fault where a test has kept the lanes away, as in `x or 0`
        return TypeError("None is no number")
    if isinstance(value, Instance) and issubclass(value.cls, Growing):
        return Unsupported(
            f"uses a {value.cls.python.__name__} whose length varies in a way that has no compiled form",
            "Write a loop over it. Or give it a fixed length, or the Simulator compile=False.",
        )
    if isinstance(value, Instance):
        return Unsupported(
            f"uses a whole {value.cls.__name__} in an operator, a comparison or a function that is not yours",
            "Use its attributes and methods instead, or give the Simulator compile=False.",
        )
    if isinstance(value, StandIn):
        return value.refusal()
    return Unsupported(
        f"uses an object of type {type(value).__name__} in a way that has no compiled form",
        "Make it a plain number, tuple, list, dict or array beforehand, or give the Simulator compile=False.",
    )
