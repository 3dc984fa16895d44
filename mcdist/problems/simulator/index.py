"""`step` and `legal` get an action's index. To take it for the action's name is a mistake, which would pass unseen."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import Enum
from typing import Any, TypeVar

T = TypeVar("T")


class NotAName(TypeError):
    """An index was compared with a name."""


class Index(int):
    def __eq__(self, other: object) -> bool:
        is_other_member = isinstance(other, Enum) and other != list(type(other)).index(other)
        if is_other_member or isinstance(other, str | tuple | list):
            raise NotAName(f"step and legal get the action's index, from 0, so it cannot be compared with {other!r}")
        return int(self) == other

    def __ne__(self, other: object) -> bool:
        return self.__eq__(other) ^ True

    def __hash__(self) -> int:
        probe, caller = _running.get(None), sys._getframe(1)
        look_up = caller.f_code.co_filename, caller.f_lineno, caller.f_lasti, int(self)
        if probe is None or look_up in probe.tried:
            return int.__hash__(self)
        probe.tried.add(look_up)
        return hash(probe.names[self])


class Probe:
    """A set or a dict compares only keys of equal hash, so `action in {"buy"}` would never reach `Index.__eq__`.

    The first time that an index is looked up at some place in the code, it therefore goes by its name's hash.
    """

    def __init__(self, names: Sequence[Any]) -> None:
        self.names = [tuple(name) if isinstance(name, list) else name for name in names]
        self.tried: set[tuple[Any, ...]] = set()

    def run(self, part: Callable[[], T]) -> T:
        """part(), which is called again for as long as such a look-up has misled it."""
        while True:
            tried, token = len(self.tried), _running.set(self)
            try:
                result = part()
                if len(self.tried) == tried:
                    return result
            except Exception as error:
                if len(self.tried) == tried or isinstance(error, NotAName):
                    raise
            finally:
                _running.reset(token)


_running: ContextVar[Probe] = ContextVar("probe")
