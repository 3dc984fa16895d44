"""A state as a tree: sequences, dicts and objects, whose leaves are numbers and symbols. It may be traced or real."""

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic.numbers import Varying, kind_of
from mcdist.compiler.code import Unsupported
from mcdist.compiler.containers import mappings, values
from mcdist.compiler.containers.values import Picked, direct
from mcdist.compiler.functions import objects
from mcdist.compiler.known import Instance, StandIn, class_of, fields_of, is_plain_class, is_sequence, is_table
from mcdist.compiler.storage.stored import Stored, Version
from mcdist.core.observations import IMMUTABLE_TYPES, is_immutable

State = Any  # whatever the user's `reset` gives
Rebuild = Callable[[State, list[State]], State]
MOST_WATCHED = 1024  # of a container's items, as a state in plain Python may refer to much data


class Leaf:
    """An object of ours that stands in a tree, and is not looked into."""


@functools.lru_cache(maxsize=256)
def _has_fields(cls: type) -> bool:
    return cls in (dict, Instance) or (is_plain_class(cls) and not issubclass(cls, Varying | StandIn | Leaf))


def has_fields(state: State) -> bool:
    cls: Any = type(state)
    return _has_fields(cls)


@direct
def fields(state: State) -> dict[Any, State] | None:
    """The entries of a dict, or the attributes of an object. None for any other state."""
    return mappings.whole(fields_of(state)) if has_fields(state) else None


def in_order(keys: dict[Any, State]) -> list[Any]:
    """The keys in the order of their columns, whatever order they were added in."""
    return sorted(keys, key=repr)


def parts(state: State) -> list[State] | None:
    """The items or the values of a state, or None for a leaf."""
    if is_sequence(state) or type(state) is deque:
        return list(state)
    named = fields(state)
    return None if named is None else [named[key] for key in in_order(named)]


def leaves(state: State) -> list[State]:
    if is_table(state):
        return list(state.flat)
    inner = None if type(state) in IMMUTABLE_TYPES else parts(state)
    return [state] if inner is None else [leaf for part in inner for leaf in leaves(part)]


def filled(like: State, new_leaves: Iterator[State], rebuild: Rebuild) -> State:
    """A state of the same form, with these leaves for its own."""
    inner = None if type(like) in IMMUTABLE_TYPES else parts(like)
    if inner is None:
        return next(new_leaves)
    return rebuild(like, [filled(part, new_leaves, rebuild) for part in inner])


def _by_key(named: dict[Any, State], items: list[State]) -> dict[Any, State]:
    found = dict(zip(in_order(named), items, strict=True))
    return {key: found[key] for key in named}


def rebuilt(like: State, items: list[State]) -> State:
    """A real sequence, dict or object of the same type, with these parts."""
    if isinstance(like, np.ndarray):
        return np.array(items)
    if isinstance(like, deque):
        return deque(items, like.maxlen)
    if isinstance(like, tuple | list):
        return like._make(items) if hasattr(like, "_make") else type(like)(items)
    named = _by_key(fields_of(like), items)
    if type(like) is dict:
        return named
    made = class_of(like).__new__(class_of(like))
    for name, part in named.items():
        object.__setattr__(made, name, part)
    return made


def traced(like: State, items: list[State]) -> State:
    """A sequence, dict or object of the same type with these parts, for the compiler to work on."""
    named = fields(like)
    if named is None:
        return values.rebuild(like, items)
    record = named if type(like) is dict else Instance(class_of(like), named)
    return values.rebuild(record, list(_by_key(named, items).values()))


@functools.lru_cache(maxsize=256)
def goes_by_value(cls: type) -> bool:
    """Whether a copy of such an object is as good as the original. Most objects are equal only to themselves."""
    is_data = cls is SimpleNamespace or (dataclasses.is_dataclass(cls) and cls.__eq__ is not object.__eq__)
    return is_data and objects.is_copied_plainly(cls)


@direct
def can_be_shared(state: State) -> bool:
    """Whether a step could change it in place, and a deep copy would serve just as well."""
    if is_immutable(state):
        return False
    changeable: set[int] = set()
    return objects.is_tree(state, goes_by_value, changeable) and bool(changeable)


@direct
def contents(state: State) -> list[State]:
    """All that a change in place would show in: the sizes of its containers, and its leaves."""
    if is_immutable(state):
        return []
    found = []
    waiting = [state]
    seen = set()
    while waiting:
        part = waiting.pop()
        if type(part) in IMMUTABLE_TYPES or _is_leaf(part):
            found.append(part)
        elif id(part) not in seen:
            seen.add(id(part))
            inner = _held(part)
            found.append(len(inner))
            waiting += inner[:MOST_WATCHED]
    return found


def _is_leaf(part: State) -> bool:
    return bool(kind_of(part)) or isinstance(part, Picked | Version) or objects.is_symbol(part)


def _held(part: State) -> list[State]:
    if isinstance(part, np.ndarray):
        return list(part.flat) if part.dtype == object else [hash(part.flat[: 16 * MOST_WATCHED].tobytes())]
    if isinstance(part, Stored):
        return [part.buffer.version]
    if isinstance(part, tuple | list | set | deque):
        return list(part)
    if has_fields(part):
        return [mappings.value_of(entry) for entry in fields_of(part).values()]
    return [id(part)]


@direct
def altered(before: list[State], after: list[State]) -> list[tuple[State, State]]:
    """The pairs that may differ between the `contents` of a state at two times."""
    if len(before) != len(after):
        return [(len(before), len(after))]
    pairs = [(old, new) for old, new in zip(before, after, strict=True) if old is not new]
    if any(isinstance(old, Version) for old, _ in pairs):
        raise Unsupported("has a policy that writes to the state, which only step may do", "Let it work on a copy.")
    return pairs


def shown(state: State) -> str:
    """The state for a message. An object with no text of its own shows its attributes."""
    has_no_text = has_fields(state) and type(state).__repr__ is object.__repr__
    return str(fields(state) if has_no_text else state)[:200]
