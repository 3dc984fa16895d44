"""Loading the user's own functions, and showing their errors."""

import contextlib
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
    with user_code(f"Importing {name}"):
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise McdistError(f"There is no module {name} in {Path.cwd()} or on Python's path.") from None
    return module


def load_object(spec: str) -> Any:
    """Whatever `module:name` names."""
    if not names_function(spec):
        raise McdistError(f"{spec!r} should name a function as module:function.")
    module_name, name = spec.split(":")
    module = load_module(module_name)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown(f"function of {module_name}", name, public)
    return getattr(module, name)


def load_function(spec: str | Callable[..., Any]) -> Callable[..., Any]:
    function = spec if callable(spec) else load_object(spec)
    if not callable(function):
        raise McdistError(f"{spec} is not a function.")
    return function


def is_own(module: ModuleType | None) -> bool:
    """Whether a module is the user's Python source, rather than something installed."""
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return file.endswith(".py") and not file.startswith(_INSTALLED) and "site-packages" not in file


def own_modules() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if name != "__main__" and is_own(module)]
