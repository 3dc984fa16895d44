"""A digest of all that some functions could read: their code, globals and closures, and whatever those hold.

While it stays the same, compiling them again would give the same program. That rests on the compiler's refusing any
call that could read something else, such as a file. What it leaves Python to compute unseen therefore has no digest.
"""

import builtins
import collections
import dis
import functools
import hashlib
import pickle
import sys
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import numba
import numpy as np

from mcdist.compiler.code import LIBRARIES
from mcdist.compiler.known import fields_of
from mcdist.core.reach import named_entries, named_globals
from mcdist.io.usercode import is_own

# Modules that do not change by themselves, unlike `os.environ` or `sys.argv`.
_STEADY = "builtins collections copy dataclasses enum functools heapq itertools math mcdist numpy operator typing"
MOST_BYTES, MOST_VALUES = 1 << 24, 1 << 16  # beyond either, compiling again is as quick
_IMPORT = dis.opmap["IMPORT_NAME"]
_IS_IMMUTABLE = 1 << 8  # a flag of the classes that are written in C
_BASES = (tuple, list, dict, set, frozenset, int, float, str)
_CACHE = type(functools.cache(len))
_SCALARS = frozenset([bool, int, float, str, bytes, type(None)])
# The special methods that the compiler traces, or that only make, compare, copy or show an object. Python itself runs
# any other on a constant, as it does `__getitem__` for DATA["prices"].
_SAFE_METHODS = """
    call delattr eq format ge getnewargs getstate gt hash init le lt new post_init reduce_ex replace repr setattr
    setstate str
""".split()
_NOTES = ("_abc_impl", "__annotate__", "__annotate_func__")  # since Python 3.14, a function gives the annotations
_PROTOCOL = 4  # of pickle. The next one writes arrays as buffers, which have no length


class Digest(NamedTuple):
    key: bytes
    kept: list[object]  # what went by its id, and so must stay alive


_DESCRIPTORS = (MemberDescriptorType, type(vars(Digest)["key"]))  # of slots, and of a named tuple's fields


def _is_users(module: str | None) -> bool:
    package = str(module).split(".")[0]
    return package != "mcdist" and (package not in LIBRARIES or is_own(sys.modules.get(package)))


def _is_users_class(cls: type) -> bool:
    """A class from `make_dataclass` or `types.new_class` names a library as its module, but is not found there."""
    if cls.__flags__ & _IS_IMMUTABLE:
        return _is_users(cls.__module__)
    return _is_users(cls.__module__) or getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls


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
    named = named_globals(function)
    modules = [each for each in (builtins, *cells, *named.values()) if isinstance(each, ModuleType)]
    return [*found, named, [named_entries(vars(module), function) for module in modules]]  # users also patch libraries


def _attributes(holder: type | ModuleType) -> dict[str, object]:
    """The attributes of a class or a module, without Python's own notes such as `__annotations__`."""
    found = {}
    for name, value in vars(holder).items():
        is_special = name.startswith("__") and name.endswith("__")
        if name in _NOTES or (is_special and not callable(value)):
            continue
        if is_special and name.strip("_") not in _SAFE_METHODS:
            raise pickle.PicklingError(f"{name} may read anything")
        found[name] = value
    return found


def _parts(value: Any) -> object:
    """What can be read through a value that pickle would only name, or would ask for its state. None for any other."""
    match value:
        case FunctionType():
            return _of_function(value)
        case type() if _is_users_class(value):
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
        case functools.cached_property():
            raise pickle.PicklingError("a cached property may read anything")
        case collections.defaultdict() if not isinstance(value.default_factory, type | None):
            raise pickle.PicklingError("a function that makes defaults may read anything")
        case classmethod() | staticmethod():
            return (value.__func__,)
    if type(value) is _CACHE:
        return vars(value)  # and not its results, as the compiler traces the function itself
    if numba.extending.is_jitted(value):
        return (value.py_func,)
    if _is_users_class(type(value)):
        return type(value), fields_of(value), _as_its_base(value)
    return () if isinstance(value, _DESCRIPTORS) else None


def _as_its_base(value: Any) -> object:
    """All that an object of the user's class holds beside its attributes."""
    bases: list[Any] = [
        cls
        for cls in type(value).__mro__[:-1]
        if not _is_users_class(cls) and cls.__module__ not in ("enum", "typing", "abc")
    ]
    if not bases:
        return None
    if len(bases) > 1 or bases[0] not in _BASES:
        raise pickle.PicklingError(f"a {bases[0].__name__} may hold more than it shows")
    if isinstance(value, int | float | str):
        return bases[0].__repr__(value)
    return list(dict.items(value) if isinstance(value, dict) else bases[0].__iter__(value))


class _Hasher:
    """A file that keeps only the hash of what is written to it."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > MOST_BYTES:
            raise pickle.PicklingError("too many bytes")
        self.hash.update(data)


class _Walker(pickle.Pickler):
    """Pickles plain data. For a value that has `_parts` it writes a number, and leaves the parts `waiting`."""

    def __init__(self, file: _Hasher) -> None:
        super().__init__(file, _PROTOCOL)
        self.places: dict[int, int] = {}
        self.kept: list[object] = []
        self.waiting: list[object] = []
        self.values = 0

    def persistent_id(self, value: object) -> str | None:
        self.values += 1
        is_large_array = issubclass(type(value), np.ndarray) and cast(np.ndarray, value).nbytes > MOST_BYTES
        if self.values > MOST_VALUES or is_large_array:  # before pickle has made a copy of it
            raise pickle.PicklingError("too much data")
        if type(value) in _SCALARS:
            return None
        if id(value) not in self.places:
            if (parts := _parts(value)) is None:
                return None
            self.places[id(value)] = len(self.kept)
            self.kept.append(value)
            self.waiting.append(parts)
        goes_by_id = isinstance(value, (type, ModuleType, CodeType, *_DESCRIPTORS))
        return f"{id(value) if goes_by_id else ''} {self.places[id(value)]}"


def digest_of(*values: object) -> Digest | None:
    """The digest of the values, or None if they hold something whose state cannot be read, or too much."""
    file = _Hasher()
    walker = _Walker(file)
    walker.waiting.append(values)
    try:
        while walker.waiting:
            walker.dump(walker.waiting.pop())
    except Exception:  # as any object's own way of being pickled may raise
        return None
    return Digest(file.hash.digest(), walker.kept)
