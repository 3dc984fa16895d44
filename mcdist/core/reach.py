"""What a user's object holds: its attributes and items, and what its own functions close over or name."""

import collections
import contextlib
import copy
import functools
import inspect
import itertools
import logging
import sys
from abc import ABC
from collections.abc import Iterator
from enum import Enum
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic

import numpy as np

from mcdist.io.usercode import is_own

MOST_THINGS, MOST_ITEMS = 20_000, 256  # that are looked at: in all, and of one container
MOST_BYTES = 1 << 25  # of arrays, in a copy
Route = tuple[Any, ...]  # the keys that lead from an object to a part of it
_SCALARS = (int, float, complex, str, bytes, type(None), np.generic)
_SEQUENCES = (list, tuple, collections.deque)
_DEFINITIONS = (FunctionType, type, ModuleType)
_SHARED = (*_SCALARS, type, ModuleType, BuiltinFunctionType, np.ufunc, logging.Logger, range, PurePath, Enum)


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
    found, waiting = set[str](), [method]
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


def named_globals(function: FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}


def _filled(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return ((name, cell) for name, cell in cells if cell != CellType())


def parts(thing: Any) -> dict[Any, Any]:
    """By key. Of a long container, the first."""
    kind = type(thing)  # isinstance would run a proxy's own code
    if issubclass(kind, FunctionType):
        closed_over = {name: cell.cell_contents for name, cell in _filled(thing)}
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
    found: dict[Any, Any] = {}
    if issubclass(kind, dict):
        found.update(itertools.islice(dict.items(thing), MOST_ITEMS))
    elif issubclass(kind, _SEQUENCES):
        found.update(itertools.islice(enumerate(thing), MOST_ITEMS))
    elif kind is np.ndarray and thing.dtype == object:
        found.update(enumerate(thing.flat[:MOST_ITEMS]))
    for name in ("__dict__", *(slot for base in kind.__mro__ for slot in vars(base).get("__slots__", ()))):
        with contextlib.suppress(AttributeError, TypeError):
            part = object.__getattribute__(thing, name)
            found.update(part if name == "__dict__" else {name: part})
    return found | {"__class__": kind}


def reach(holder: Any) -> Iterator[tuple[Route, Any]]:
    """The holder and its parts, the nearest first. It does not enter scalars, or the code of installed packages."""
    met, waiting = {id(holder): holder}, collections.deque[tuple[Route, Any]]([((), holder)])
    while waiting:
        route, thing = waiting.popleft()
        yield route, thing
        is_closed = issubclass(type(thing), logging.Logger) or (_is_definition(thing) and not is_users(thing))
        for key, part in {}.items() if is_closed else parts(thing).items():
            if id(part) not in met and not issubclass(type(part), _SCALARS) and len(met) < MOST_THINGS:
                met[id(part)] = part
                waiting.append(((*route, key), part))


def _is_definition(thing: Any) -> bool:
    return issubclass(type(thing), _DEFINITIONS)


def follow(holder: Any, route: Route) -> Any:
    """The part at the end of a route, or None."""
    for key in route:
        holder = parts(holder).get(key)
    return holder


def route_name(route: Route) -> str:
    return ".".join(map(str, route))


class _NotPlain(Exception):
    """Copying it might take long, or touch something outside the program."""


class _Copier:
    """As `copy.deepcopy`, but also of the user's functions, with what they close over and the globals they name."""

    def __init__(self) -> None:
        self.copies: dict[int, Any] = {}
        self.things = self.bytes = 0

    def __call__(self, thing: Any) -> Any:
        kind = type(thing)
        if issubclass(kind, _SHARED) or kind.__module__.startswith("gymnasium.spaces"):
            return thing
        if id(thing) not in self.copies:
            self.things += 1 + (len(thing) if issubclass(kind, (dict, set, *_SEQUENCES)) else 0)
            self.bytes += thing.nbytes if kind is np.ndarray else 0
            if self.things > MOST_THINGS or self.bytes > MOST_BYTES:
                raise _NotPlain
            self.copies[id(thing)] = self._copy(thing, kind)
        return self.copies[id(thing)]

    def _copy(self, thing: Any, kind: Any) -> Any:
        if kind is FunctionType:
            return self._function(thing) if is_users(thing) else thing
        if kind is MethodType:
            return MethodType(self(thing.__func__), self(thing.__self__))
        if kind is functools.partial:
            return kind(self(thing.func), *self(thing.args), **self(thing.keywords))
        if kind in (tuple, frozenset):
            return kind(map(self, thing))
        if kind is set or (kind is np.ndarray and thing.dtype != object):
            return thing.copy()
        if issubclass(kind, dict | list | collections.deque) and not is_users(kind):
            return self._container(thing)
        bases = set(kind.__mro__) - {object, ABC, Generic, SimpleNamespace}
        if hasattr(kind, "__del__") or not all(map(is_users, bases)):
            raise _NotPlain
        twin = self.copies[id(thing)] = object.__new__(kind) if bases else kind()
        for name, part in parts(thing).items():
            if name != "__class__":
                object.__setattr__(twin, name, self(part))
        return twin

    def _container(self, thing: Any) -> Any:
        twin = self.copies[id(thing)] = copy.copy(thing)
        for key, item in thing.items() if isinstance(thing, dict) else enumerate(thing):
            twin[key] = self(item)
        return twin

    def _function(self, function: FunctionType) -> FunctionType:
        cells = tuple(self.copies.setdefault(id(cell), CellType()) for cell in function.__closure__ or ())
        namespace = self.copies.setdefault(id(function.__globals__), dict(function.__globals__))
        twin = self.copies[id(function)] = FunctionType(function.__code__, namespace, function.__name__, None, cells)
        twin.__defaults__, twin.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        vars(twin).update({name: self(part) for name, part in vars(function).items()})
        namespace.update({name: self(part) for name, part in named_globals(function).items()})
        for _, cell in _filled(function):
            self.copies[id(cell)].cell_contents = self(cell.cell_contents)
        return twin


def separate_copy(thing: Any) -> Any:
    """One that shares no data with it, or None unless it is small and made of plain data and the user's own code."""
    try:
        return _Copier()(thing)
    except (_NotPlain, RecursionError, TypeError, AttributeError):
        return None
