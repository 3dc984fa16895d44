"""What a user's object holds: its attributes and items, and what its own functions close over or name."""

import collections
import contextlib
import functools
import inspect
import itertools
import logging
import sys
from collections.abc import Iterator
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from mcdist.io.usercode import is_own

MOST_THINGS, MOST_ITEMS = 20_000, 256  # that are looked at: in all, and of one container
Route = tuple[Any, ...]  # the keys that lead from an object to a part of it
SCALARS = (int, float, complex, str, bytes, type(None), np.generic)
SEQUENCES = (list, tuple, collections.deque)
_DEFINITIONS = (FunctionType, type, ModuleType)


def is_users(definition: Any) -> bool:
    """Whether a function, class or module is in the user's own source or notebook."""
    name = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__
    return name == "__main__" or name not in sys.modules or is_own(sys.modules[name])


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def named_in(kind: type, method: str) -> set[str]:
    """What a method's code names, in each base but Gymnasium's own, with what the methods that it names do."""
    bases = [vars(base) for base in kind.__mro__ if base.__module__ != "gymnasium.core"]
    found: set[str] = set()
    waiting = [method]
    while waiting:
        name = waiting.pop()
        for each in (base[name] for base in bases if name in base):
            function = each.fget if isinstance(each, property) else getattr(each, "__func__", each)
            for layer in (function, getattr(function, "__wrapped__", None)):
                if isinstance(layer, FunctionType):
                    new = set(_names(layer.__code__)) - found
                    found |= new
                    waiting += new
    return found


def named_entries(namespace: dict[str, Any], function: FunctionType) -> dict[str, Any]:
    """The entries of a namespace whose names occur in a function's code."""
    return {name: namespace[name] for name in _names(function.__code__) if name in namespace}


def named_globals(function: FunctionType) -> dict[str, Any]:
    return named_entries(function.__globals__, function)


def filled_cells(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    """The variables that it closes over, but for those that have no value yet."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return ((name, cell) for name, cell in cells if cell != CellType())


def parts(thing: Any) -> dict[Any, Any]:
    """What a thing holds, by key. Of a long container, only the first items."""
    kind = type(thing)  # isinstance would run a proxy's own code
    if kind in (tuple, list, dict):  # most of what a table in an env is made of, and they have no attributes
        return _first_items(thing)
    if issubclass(kind, FunctionType):
        closed_over = {name: cell.cell_contents for name, cell in filled_cells(thing)}
        defaults = {"__defaults__": thing.__defaults__, "__kwdefaults__": thing.__kwdefaults__}
        return named_globals(thing) | closed_over | defaults | vars(thing)
    if issubclass(kind, MethodType | BuiltinFunctionType | staticmethod | classmethod | property):
        return {name: getattr(thing, name, None) for name in ("__self__", "__func__", "fget")}
    if kind is GeneratorType:
        return dict(inspect.getgeneratorlocals(thing))
    if issubclass(kind, functools.partial):
        return {"func": thing.func, "args": thing.args, "keywords": thing.keywords}
    if issubclass(kind, ModuleType):
        return {name: part for name, part in vars(thing).items() if not name.startswith("__")}
    if issubclass(kind, type):
        return {**vars(thing), "__bases__": thing.__bases__}
    return {**_first_items(thing), **_attributes(thing), "__class__": kind}


def _first_items(thing: Any) -> dict[Any, Any]:
    kind = type(thing)
    if issubclass(kind, dict):
        return dict(itertools.islice(dict.items(thing), MOST_ITEMS))
    if issubclass(kind, SEQUENCES):
        return dict(itertools.islice(enumerate(thing), MOST_ITEMS))
    if kind is np.ndarray and thing.dtype == object:
        return dict(enumerate(thing.flat[:MOST_ITEMS]))
    return {}


def _attributes(thing: object) -> dict[str, Any]:
    slots = [slot for base in type(thing).__mro__ for slot in vars(base).get("__slots__", ())]
    found: dict[str, Any] = {}
    for name in ("__dict__", *slots):
        with contextlib.suppress(AttributeError, TypeError):
            part = object.__getattribute__(thing, name)
            found.update(part if name == "__dict__" else {name: part})
    return found


def reach(holder: Any) -> Iterator[tuple[Route, Any]]:
    """The holder and its parts, the nearest first. It does not enter scalars, or the code of installed packages."""
    met = {id(holder): holder}
    waiting = collections.deque[tuple[Route, Any]]([((), holder)])
    while waiting:
        route, thing = waiting.popleft()
        yield route, thing
        if issubclass(type(thing), logging.Logger) or _is_installed_code(thing):
            continue
        for key, part in parts(thing).items():
            if id(part) not in met and not issubclass(type(part), SCALARS) and len(met) < MOST_THINGS:
                met[id(part)] = part
                waiting.append(((*route, key), part))


def _is_installed_code(thing: object) -> bool:
    return issubclass(type(thing), _DEFINITIONS) and not is_users(thing)


def follow(holder: Any, route: Route) -> Any:
    """The part at the end of a route, or None."""
    for key in route:
        holder = parts(holder).get(key)
    return holder


def route_name(route: Route) -> str:
    return ".".join(map(str, route))
