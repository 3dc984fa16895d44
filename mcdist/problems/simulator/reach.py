"""A digest of all that some functions could read: their code, globals and closures, and whatever those hold.

While it stays the same, compiling them again would give the same program.
"""

import dis
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numba

from mcdist.compiler.code import LIBRARIES
from mcdist.compiler.known import fields_of
from mcdist.io.usercode import is_own

# Modules whose attributes are taken not to change, unlike `os.environ` or `sys.argv`.
_STEADY = "builtins collections copy dataclasses enum functools heapq itertools math mcdist numba numpy operator typing"
MOST_BYTES = 1 << 24  # beyond them, compiling again is as quick
_IMPORT = dis.opmap["IMPORT_NAME"]
_BASES = (tuple, list, dict, set, frozenset, int, float, str)
_CACHE = type(functools.cache(len))


class Reach(NamedTuple):
    digest: bytes
    kept: list[object]  # what went by its id, and so must stay alive


_DESCRIPTORS = (GetSetDescriptorType, MemberDescriptorType, type(vars(Reach)["digest"]))  # the last, of named tuples


def _is_users(module: str | None) -> bool:
    package = str(module).split(".")[0]
    return package != "mcdist" and (package not in LIBRARIES or is_own(sys.modules.get(package)))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _imports(code: CodeType) -> bool:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return _IMPORT in code.co_code[::2] or any(map(_imports, inner))


def _of_function(function: FunctionType) -> list[object]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    found = [function.__code__, cells, function.__defaults__, function.__kwdefaults__, vars(function)]
    if not _is_users(function.__globals__.get("__name__")):
        return found
    if _imports(function.__code__):
        raise pickle.PicklingError("what a function imports is known only when it runs")
    known = function.__globals__
    return [*found, {name: known[name] for name in _names(function.__code__) if name in known}]


def _attributes(holder: object) -> dict[str, object]:
    """Without Python's own notes on a class or a module."""
    return {
        name: value for name, value in vars(holder).items() if not name.startswith(("__", "_abc")) or callable(value)
    }


def _parts(value: Any) -> object:
    """What can be read through a value that pickle would only name, or would ask for its state. None for any other."""
    match value:
        case FunctionType():
            return _of_function(value)
        case type() if _is_users(value.__module__):
            return value.__bases__, type(value), _attributes(value)
        case ModuleType() if _is_users(value.__name__):
            return _attributes(value)
        case ModuleType() if value.__name__.split(".")[0] not in _STEADY.split():
            raise pickle.PicklingError(f"{value.__name__} may change")
        case type() | ModuleType() | CodeType():
            return ()
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return value.fget, value.fset
        case classmethod() | staticmethod():
            return (value.__func__,)
    if type(value) is _CACHE or numba.extending.is_jitted(value):
        return (getattr(value, "py_func", None) or value.__wrapped__,)
    if _is_users(type(value).__module__):
        return type(value), fields_of(value), _as_its_base(value)
    return () if isinstance(value, _DESCRIPTORS) else None


def _as_its_base(value: Any) -> object:
    """All that an object of the user's class holds beside its attributes."""
    bases: list[Any] = [
        cls
        for cls in type(value).__mro__[:-1]
        if not _is_users(cls.__module__) and cls.__module__ not in ("enum", "typing", "abc")
    ]
    if not bases:
        return None
    if len(bases) > 1 or bases[0] not in _BASES:
        raise pickle.PicklingError(f"a {bases[0].__name__} may hold more than it shows")
    if isinstance(value, int | float | str):
        return bases[0].__repr__(value)
    return list(dict.items(value) if isinstance(value, dict) else bases[0].__iter__(value))


class _ReachWalker(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.places: dict[int, int] = {}
        self.kept: list[object] = []
        self.waiting: list[object] = []

    def persistent_id(self, value: object) -> str | None:
        if id(value) not in self.places:
            if (parts := _parts(value)) is None:
                return None
            self.places[id(value)] = len(self.kept)
            self.kept.append(value)
            self.waiting.append(parts)
        goes_by_id = isinstance(value, (type, ModuleType, CodeType, *_DESCRIPTORS))
        return f"{id(value) if goes_by_id else ''} {self.places[id(value)]}"


def reach_of(*values: object) -> Reach | None:
    """None if they hold something whose state cannot be read."""
    file = io.BytesIO()
    reader = _ReachWalker(file)
    reader.waiting.append(values)
    try:
        while reader.waiting and file.tell() < MOST_BYTES:
            reader.dump(reader.waiting.pop())
    except Exception:  # as any object's own way of being pickled may raise
        return None
    return None if reader.waiting else Reach(hashlib.sha256(file.getbuffer()).digest(), reader.kept)
