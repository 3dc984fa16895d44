"""Objects that the traced code makes, of dataclasses and other plain classes, and copies of any value."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, Protocol

import numpy as np

from mcdist.compiler.arithmetic.numbers import kind_of
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.containers import items, mappings, values
from mcdist.compiler.containers.symbols import is_symbol
from mcdist.compiler.containers.values import NOTHING, Picked, each_case
from mcdist.compiler.functions import growing, growing_methods, library
from mcdist.compiler.known import (
    Instance,
    class_attribute,
    class_of,
    fields_of,
    is_a,
    is_frozen,
    is_plain_class,
    is_table,
    overrides,
    unknown_type,
)
from mcdist.compiler.storage import memory, queues
from mcdist.compiler.storage.aliases import own, root_of, share
from mcdist.compiler.storage.stored import Stored

_COPYING = [f"__{name}__" for name in "copy deepcopy reduce reduce_ex".split()]


class Tracing(Protocol):
    """The way back into traced code, for a class's own methods."""

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any: ...

    def attribute(self, holder: Any, name: str) -> Any: ...


def make(tracing: Tracing, cls: Any, /, *arguments: Any, **keywords: Any) -> Instance:
    made = Instance(cls, own({}))
    if cls is SimpleNamespace and not arguments:
        made.fields.update(keywords)
    elif cls.__init__ is not object.__init__:
        tracing.call(cls.__init__, made, *arguments, **keywords)
    elif arguments or keywords:
        raise TypeError(f"{cls.__name__}() takes no arguments")
    return made


def attribute(tracing: Tracing, holder: Instance, name: str) -> Any:
    found = class_attribute(holder.cls, name, NOTHING)
    if name == "__class__":
        return holder.cls
    if type(found) is property:
        return tracing.call(found.fget, holder)
    if type(found) is FunctionType:
        found = MethodType(found, holder)
    elif type(found) in (classmethod, staticmethod):
        found = getattr(holder.cls, name)
    elif type(found) is MemberDescriptorType and name in holder.fields:  # a slot
        found = NOTHING
    elif hasattr(type(found), "__get__"):
        raise Unsupported(f"asks an object that it has made for .{name}")
    if found is not NOTHING:
        return items.get(holder.fields, name, found)
    if name not in holder.fields:
        raise AttributeError(f"{holder.cls.__name__!r} object has no attribute {name!r}")
    return items.item(holder.fields, name)


def assign(tracing: Tracing, holder: Any, name: Any, value: Any) -> None:
    """holder.name = value"""
    if isinstance(holder, Picked):
        each_case(lambda case: assign(tracing, case, name, value), holder)
    elif is_frozen(class_of(holder)):
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    else:
        _store(tracing, holder, name, value)


def _store(tracing: Tracing, holder: Any, name: Any, value: Any) -> None:
    """object.__setattr__, which a frozen dataclass uses for its fields."""
    if isinstance(name, Picked):
        each_case(lambda case: _store(tracing, holder, case, value), name)
        return
    if holder is None:
        raise AttributeError(f"None has no attribute {name!r}")
    if not isinstance(holder, Instance):
        raise Unsupported(
            f"changes a {type(holder).__name__} that all episodes share",
            "Keep all that changes in the state, and make that in reset.",
        )
    found = class_attribute(holder.cls, name)
    is_slot = type(found) is MemberDescriptorType and not name.startswith("__")
    if type(found) is property and found.fset:
        tracing.call(found.fset, holder, value)
    elif is_slot or (holder.cls.__dictoffset__ and not hasattr(type(found), "__set__")):
        mappings.put(holder.fields, name, value)
    else:
        raise AttributeError(f"{name!r} cannot be set on a {holder.cls.__name__}")


def _get(tracing: Tracing, holder: Any, name: Any) -> Any:
    return each_case(lambda case: tracing.attribute(holder, case), name)


def _replace(tracing: Tracing, holder: Any, /, **changes: Any) -> Any:
    if isinstance(holder, Picked):
        return each_case(lambda case: _replace(tracing, case, **changes), holder)
    names = [field.name for field in dataclasses.fields(class_of(holder)) if field.init]
    if not set(changes) <= set(names):
        raise TypeError("dataclasses.replace was given a name that is no field")
    kept = {name: tracing.attribute(holder, name) for name in names if name not in changes}
    return tracing.call(class_of(holder), **kept, **changes)


def is_tree(value: Any, admits: Callable[[type], bool], seen: set[int]) -> bool:
    """Whether it is numbers and symbols, in containers and objects of admitted classes, none of them there twice.

    `seen` gains the ids of the parts that can change. The value may be traced or real.
    """
    if isinstance(value, Picked):
        by_case = [set(seen) for _ in value.held()]
        is_each = all(is_tree(case, admits, own_seen) for case, own_seen in zip(value.held(), by_case, strict=True))
        seen.update(*by_case)
        return is_each
    if kind_of(value) or is_symbol(value):
        return True
    if not (is_a(value, tuple) or is_frozen(class_of(value))):
        if id(root_of(value)) in seen:
            return False
        seen.add(id(root_of(value)))
    if isinstance(value, Stored):
        return True
    if is_a(value, np.ndarray):
        return is_table(value) or all(map(kind_of, value.flat))
    if is_a(value, tuple, list, set) or type(value) is deque:
        return all(is_tree(part, admits, seen) for part in value)
    is_record = type(value) is dict or admits(class_of(value))
    return is_record and all(is_tree(mappings.value_of(part), admits, seen) for part in fields_of(value).values())


def is_copied_plainly(cls: type) -> bool:
    return cls is SimpleNamespace or (is_plain_class(cls) and not overrides(cls, object, _COPYING) and _keeps_all(cls))


def _keeps_all(cls: type) -> bool:
    """A frozen dataclass with slots is given methods for its state, which keep all of it."""
    methods = [class_attribute(cls, name) for name in ("__getstate__", "__setstate__")]
    return not any(type(method) is FunctionType and method.__module__ != "dataclasses" for method in methods)


def _copy(value: Any, copy_part: Callable[[Any], Any] = lambda part: part) -> Any:
    if isinstance(value, Picked) and not is_table(value.options):
        return each_case(lambda case: _copy(case, copy_part), value)
    value = values.settle(value)
    if kind_of(value) or is_symbol(value) or is_a(value, set):  # compiled code changes no set
        return value
    if isinstance(value, Stored):
        return memory.copy_of(value) if value.window.flags.c_contiguous else library.call(np.copy, value)
    if type(value) is deque:
        return make_deque(value, value.maxlen)
    if growing.is_growing(value):
        copy_part = _copy  # its items are in an attribute
    if is_a(value, np.ndarray):
        return library.call(np.copy, value)
    if is_a(value, tuple, list):
        return values.rebuild(value, [copy_part(part) for part in value])
    if not (type(value) is dict or is_copied_plainly(class_of(value))):
        raise unknown_type(value)
    fields = own({key: copy_part(part) for key, part in mappings.whole(fields_of(value)).items()})
    return fields if type(value) is dict else Instance(class_of(value), fields)


def make_deque(items: Any, maxlen: Any) -> Any:
    if maxlen is None:
        return growing.make(growing_methods.Deque, (current().site, id(items) if type(items) is deque else 0), items)
    return queues.make(items, maxlen)


def _deep_copy(value: Any) -> Any:
    def copy_part(part: Any) -> Any:
        if isinstance(part, Picked) and not is_table(part.options):
            return each_case(copy_part, part)
        made = _copy(part, copy_part)
        current().inherit(made, part)
        original, copied = (each.fields if isinstance(each, Instance) else each for each in (part, made))
        if id(root_of(original)) in current().shared:  # so Python's copy, too, may have another name
            share([root_of(copied)])
        return made

    if not is_tree(value, is_copied_plainly, set()):
        raise Unsupported(
            "makes a deep copy of something that holds a list twice, or more than numbers and texts",
            "Copy the parts one by one, with .copy().",
        )
    return copy_part(value)


# Each takes the way back into traced code first.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr: _get,
    setattr: assign,
    object.__setattr__: _store,
    dataclasses.replace: _replace,
    copy.copy: lambda tracing, value: _copy(value),
    copy.deepcopy: lambda tracing, value: _deep_copy(value),
}
