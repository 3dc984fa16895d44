"""Loading the user's own functions, and showing their errors."""

import contextlib
import functools
import importlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mcdist.errors import McdistError, UserCodeError, unknown

_PACKAGE = str(Path(__file__).parents[1])
_INSTALLED = (_PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_brought: dict[str, set[str]] = {}  # the modules that importing each named module loaded


def names_function(spec: object) -> bool:
    return isinstance(spec, str) and re.fullmatch(r"[\w.\-/]{2,}:\w+", spec) is not None


@contextlib.contextmanager
def user_code(what: str) -> Iterator[None]:
    """Turn an exception into a message with the user's own frames."""
    try:
        yield
    except McdistError:
        raise
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith((_PACKAGE, "<frozen"))
            and Path(frame.filename).parent.name != "importlib"
            and frame.filename != contextlib.__file__
        ]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        header = "Traceback (most recent call last):\n" if frames else ""
        raise UserCodeError(f"{what} failed.\n{header}{''.join(lines).rstrip()}") from None


def load_module(name: str) -> ModuleType:
    """Import `package.module` or `folder/module.py`, from the working directory too."""
    name = name.removesuffix(".py").replace("/", ".")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    before = set(sys.modules)
    with user_code(f"Importing {name}"):
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise McdistError(f"There is no module {name} in {Path.cwd()} or on Python's path.") from None
    _brought.setdefault(name, set(sys.modules) - before)
    return module


def load_function(spec: str | Callable[..., Any]) -> Callable[..., Any]:
    if callable(spec):
        return spec
    if not names_function(spec):
        raise McdistError(f"{spec!r} should name a function as module:function.")
    module_name, name = spec.split(":")
    module = load_module(module_name)
    if not callable(getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown(f"function of {module_name}", name, public)
    return getattr(module, name)


def is_own(module: ModuleType | None) -> bool:
    """Whether a module is the user's Python source, rather than something installed."""
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return file.endswith(".py") and not file.startswith(_INSTALLED) and "site-packages" not in file


def own_modules() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if name != "__main__" and is_own(module)]


def code_identity(thing: Any, seen: tuple[int, ...] = ()) -> Any:
    """What changes when a user's function or object does: its source files, and the values that it holds."""
    if hasattr(thing, "dtype") and hasattr(thing, "tobytes") and not isinstance(thing, type):
        return thing.tobytes()
    if thing is None or isinstance(thing, int | float | str | tuple | list | dict):
        return re.sub(r" at 0x\w+", "", repr(thing))
    name, code = getattr(thing, "__module__", None) or "", getattr(thing, "__code__", None)
    modules = [sys.modules.get(key) for key in sorted({name, *_brought.get(name, ())})]
    files = [Path(str(module.__file__)) for module in modules if module and is_own(module)]
    held: list[Any] = []
    if code and (files or not code.co_filename.startswith(_INSTALLED)):
        held = [code.co_code.hex(), code.co_consts, thing.__defaults__, *map(thing.__globals__.get, code.co_names)]
        held += [cell.cell_contents for cell in thing.__closure__ or ()]
    elif isinstance(thing, functools.partial):
        held = [thing.func, *thing.args, *thing.keywords.values()]
    elif not seen and not isinstance(thing, type | ModuleType):  # an env, or a policy that is an object
        held = list(getattr(thing, "__dict__", {}).values())
    inner = [code_identity(x, (*seen, id(thing))) for x in held if id(x) not in seen and x is not thing]
    return [
        getattr(thing, "__qualname__", type(thing).__qualname__),
        inner,
        [f.read_bytes() for f in files if f.is_file()],
    ]
