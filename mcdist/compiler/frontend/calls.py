"""What may be called, and in which way. Whatever is not listed here or in the library is refused."""

import functools
import inspect
import math
import random
import sys
from collections import Counter, deque
from collections.abc import Callable
from enum import EnumType
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numba
import numpy as np

from mcdist.compiler.arithmetic.numbers import Varying
from mcdist.compiler.code import LIBRARIES, Unsupported, current
from mcdist.compiler.containers import values
from mcdist.compiler.containers.constants import on_constants
from mcdist.compiler.containers.items import item
from mcdist.compiler.containers.iterators import elements, listed
from mcdist.compiler.containers.values import Picked, apply, each_case, varies
from mcdist.compiler.frontend import attributes
from mcdist.compiler.functions import (
    arrays,
    equivalents,
    growing,
    growing_methods,
    library,
    objects,
    pandas_series,
    replacements,
)
from mcdist.compiler.known import Instance, PrivateList, class_attribute, is_a, is_plain_class, is_tuple_type
from mcdist.compiler.storage.aliases import references, share
from mcdist.io.usercode import is_own

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_CACHE = type(functools.cache(len))
# By their ids, as a user's object may have no hash, or a misleading one.
_ON_GROWING = set(map(id, growing_methods.FUNCTIONS))
_ALWAYS_TRACED = set(map(id, equivalents.ALWAYS))
_EQUIVALENTS = set(map(id, equivalents.ON_VARYING))
_READ_ALL = (zip, enumerate, reversed)
_READ_FIRST = (sum, any, all, math.prod)

Enter = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Any]


class Caller:
    """`enter` traces a function that is written in Python."""

    def __init__(self, enter: Enter) -> None:
        self.enter = enter
        # Made once, as the library keeps the signature of each form that it is given.
        self._forms_on_objects = {id(real): functools.partial(form, self) for real, form in objects.FUNCTIONS.items()}

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, Picked):
            return each_case(lambda case: self.call(case, *arguments, **keywords), function)
        if _draws_elsewhere(function):
            reason = "draws from another random generator, so no seed could repeat a run"
            is_pythons = isinstance(getattr(function, "__self__", None), random.Random)
            raise Unsupported(reason, replacements.instead_of_draw(function.__name__, is_pythons))
        if id(function) in _ON_GROWING and any(map(growing.may_be_growing, arguments)):
            return self._call_on_growing(function, arguments, keywords)
        if id(function) in _ALWAYS_TRACED:
            return self.call(equivalents.ALWAYS[function], *arguments, **keywords)
        if id(function) in _EQUIVALENTS:
            return self._call_equivalent(function, arguments, keywords)
        if function is Counter and len(arguments) == 1 and not keywords and _is_counted(arguments[0]):
            return objects.make(self, equivalents.VaryingCounter, arguments[0])
        if function is deque:
            return _make_deque(*arguments, **keywords)
        if library.knows(function):
            return self._call_listed(function, arguments, keywords)
        if _is_direct(function) or is_tuple_type(function):
            return function(*arguments, **keywords)
        if id(function) in self._forms_on_objects:
            return library.call_form(function, self._forms_on_objects[id(function)], arguments, keywords)
        return self._call_unlisted(function, arguments, keywords)

    def _call_unlisted(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """One of the user's classes or functions, or something that only wraps a function."""
        if is_plain_class(function) and not _is_in_library(function.__init__):
            return objects.make(self, function, *arguments, **keywords)
        if isinstance(function, EnumType):
            return apply(functools.partial(_member, function), *arguments)
        if type(function) is FunctionType and not _is_in_library(function):
            return self.enter(function, arguments, keywords)
        if type(function) is _CACHE:
            return self._call_cached(function.__wrapped__, arguments, keywords)
        inner, leading, named = _unwrapped(function)
        if leading and growing.is_growing(leading[0]) and type(function) is MethodType:
            library.check_arguments(inner, inner, (*leading, *arguments), keywords)
        return self.call(inner, *leading, *arguments, **(named | keywords))

    def _call_on_growing(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        for place, argument in enumerate(arguments):
            if isinstance(argument, Picked) and growing.may_be_growing(argument):
                before, after = arguments[:place], arguments[place + 1 :]
                return each_case(lambda case: self.call(function, *before, case, *after, **keywords), argument)  # noqa: B023
        library.check_arguments(function, growing_methods.FUNCTIONS[function], arguments, keywords)
        return self.call(growing_methods.FUNCTIONS[function], *arguments, **keywords)

    def _call_equivalent(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not varies((arguments, keywords)):
            return on_constants(function, *arguments, **keywords)
        library.check_arguments(function, equivalents.ON_VARYING[function], arguments, keywords)
        return self.call(equivalents.ON_VARYING[function], *arguments, **keywords)

    def _call_listed(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if getattr(function, "__objclass__", None) is list and arguments and growing.is_growing(arguments[0]):
            return self.call(self.attribute(arguments[0], function.__name__), *arguments[1:], **keywords)
        if function in (np.max, np.min) and len(arguments) == 1 and list(keywords) == ["initial"] and varies(arguments):
            return self.call(equivalents.with_initial, function, keywords["initial"], arguments[0])
        if function in _READ_ALL:
            arguments = tuple(map(growing.iterated, arguments))
        elif arguments and (function in _READ_FIRST or (function in (min, max) and len(arguments) == 1)):
            arguments = growing.iterated(arguments[0]), *arguments[1:]
        if function is functools.reduce:
            arguments = functools.partial(self.call, arguments[0]), *arguments[1:]
        if function in (min, max, sorted, list.sort) and keywords.get("key") is not None:
            keywords["key"] = functools.partial(self.call, keywords["key"])
        if any(map(pandas_series.is_series, arguments)) and varies(arguments):
            return pandas_series.call(function, *arguments, **keywords)
        return library.call(function, *arguments, **keywords)

    def _call_cached(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """The cache changes nothing, as long as the function draws nothing and its result is left as it is."""
        streams = [(each, tuple(each)) for each, _ in current().owned.values() if type(each) is PrivateList]
        result = self.call(function, *arguments, **keywords)
        if not all(values.same(old, new) for stream, words in streams for old, new in zip(words, stream, strict=True)):
            raise Unsupported(
                "draws in a function that has a cache", "Take the cache off, as each call should draw anew."
            )
        share(references(result))
        return result

    def attribute(self, holder: Any, name: str) -> Any:
        return attributes.read(self, holder, name)


def _is_counted(things: Any) -> bool:
    """Whether they vary, and are no mapping, whose values a Counter would take for the counts."""
    return varies(things) and not any(is_a(option, dict) for option in values.options(things))


def _member(enum: Any, value: Any) -> Any:
    if not isinstance(value, Varying):
        return enum(value)
    return item({member.value: member for member in enum}, value)


def _draws_elsewhere(function: Any) -> bool:
    is_numpys = str(getattr(function, "__module__", "")).startswith("numpy.random")
    return is_numpys or isinstance(getattr(function, "__self__", None), GENERATORS)


def _is_direct(function: Any) -> bool:
    if type(function) is MethodType:
        function = function.__func__
    return type(function) in (FunctionType, functools.partial) and "takes_varying" in vars(function)


def _is_in_library(function: Any) -> bool:
    """The user's own module may have a library's name, such as `queue`."""
    package = str(getattr(function, "__globals__", {}).get("__name__")).split(".")[0]
    return package in LIBRARIES and not is_own(sys.modules.get(package))


def _unwrapped(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function that this one only passes its arguments on to, with those that it adds."""
    if type(function) is functools.partial:
        return function.func, function.args, function.keywords
    if type(function) is MethodType:
        return function.__func__, (function.__self__,), {}
    if type(function) is staticmethod:
        return function.__func__, (), {}
    if numba.extending.is_jitted(function):
        return function.py_func, (), {}
    if type(function) in (BuiltinMethodType, MethodWrapperType) and (method := _method(function)):
        return method, (function.__self__,), {}
    if isinstance(function, Instance):
        return class_attribute(function.cls, "__call__"), (function,), {}
    own_call = inspect.getattr_static(type(function), "__call__", None)
    if type(own_call) is FunctionType and not _is_in_library(own_call):
        return own_call, (function,), {}
    name = getattr(function, "__name__", type(function).__name__)
    raise Unsupported(f"calls {name}(), which has no compiled form", replacements.instead_of(name))


def _method(bound: Any) -> Any:
    """A method of a built-in type, as a function that is listed."""
    holder, name = bound.__self__, bound.__name__
    if is_a(holder, np.ndarray) and name in arrays.METHODS:
        return getattr(np, name)
    if is_a(holder, dict) and name in ("get", "keys", "values", "items"):
        return getattr(dict, name)
    is_modelled = type(holder) is dict or is_a(holder, tuple, list, np.ndarray, set)
    is_known = is_modelled or not isinstance(holder, tuple | list | np.ndarray | dict)
    method = getattr(type(holder), name, None)
    return method if is_known and library.knows(method) else None


def _make_deque(iterable: Any = (), maxlen: Any = None) -> Any:
    return apply(lambda items: objects.make_deque(elements(items), maxlen), listed(iterable))
