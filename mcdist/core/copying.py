"""Copies a user's object together with all that its own code could change."""

import collections
import copy
import functools
import logging
from abc import ABC
from enum import Enum
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic

import numpy as np

from mcdist.core.reach import MOST_THINGS, SCALARS, SEQUENCES, filled_cells, is_users, named_globals, parts

MOST_BYTES = 1 << 25  # of arrays, in a copy
_SHARED = (*SCALARS, type, ModuleType, BuiltinFunctionType, np.ufunc, logging.Logger, range, PurePath, Enum)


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
            self.things += 1 + (len(thing) if issubclass(kind, (dict, set, *SEQUENCES)) else 0)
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
        for _, cell in filled_cells(function):
            self.copies[id(cell)].cell_contents = self(cell.cell_contents)
        return twin


def separate_copy(thing: Any) -> Any:
    """A copy that shares no data with the thing, or None unless that is small, plain data and the user's own code."""
    try:
        return _Copier()(thing)
    except (_NotPlain, RecursionError, TypeError, AttributeError):
        return None
