"""`step` and `legal` get an action's index. To take it for the action's name is a mistake, which would pass unseen."""

import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from enum import Enum
from types import CodeType, FrameType
from typing import Any, TypeVar

from mcdist.compiler.arithmetic.scalars import Tagged
from mcdist.compiler.code import Misuse

T = TypeVar("T")


class NotAName(Misuse):
    reason = "takes an action for its name"


class Index(Tagged):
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
        self.has_members = any(isinstance(name, Enum) for name in names)
        self.tried: set[tuple[Any, ...]] = set()

    def run(self, part: Callable[[], T]) -> T:
        """part(), which is called again for as long as such a look-up has misled it."""
        while True:
            tried, token = len(self.tried), _running.set(self)
            try:
                with _watching_identity() if self.has_members else contextlib.nullcontext():
                    result = part()
                if len(self.tried) == tried:
                    return result
            except Exception as error:
                if len(self.tried) == tried or isinstance(error, NotAName):
                    raise
            finally:
                _running.reset(token)


@functools.lru_cache(maxsize=1024)
def _compared_by_identity(code: CodeType) -> dict[int, set[str]]:
    """By line, the variables that stand on either side of an `is`, unless a constant such as None is on the other."""
    found: dict[int, set[str]] = {}
    operands: list[Any] = []  # the latest ones: a variable's name, a constant's instruction, or None for the rest
    for step in dis.get_instructions(code):
        if step.opname == "IS_OP" and step.positions and not any(isinstance(x, dis.Instruction) for x in operands[-2:]):
            found.setdefault(step.positions.lineno or 0, set()).update(filter(None, operands[-2:]))
        elif step.opname == "LOAD_ATTR":
            operands[-1:] = [None]
        elif "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
            operands += step.argval if isinstance(step.argval, tuple) else [step.argval]
        elif step.opname in ("BINARY_SUBSCR", "BINARY_OP"):
            operands[-2:] = [None]
        else:
            operands.append(step if step.opname == "LOAD_CONST" else None)
    return found


def _on_line(frame: FrameType, _event: str, _: Any) -> Any:
    lines = _compared_by_identity(frame.f_code)
    if any(type(frame.f_locals.get(name)) is Index for name in lines.get(frame.f_lineno, ())):
        raise NotAName("step and legal get the action's index, from 0, so it never `is` a member of the enum")
    return _on_line if lines else None


@contextlib.contextmanager
def _watching_identity() -> Iterator[None]:
    """No method hears of `action is Move.left`, so the lines that have an `is` are watched as they run."""
    previous = sys.gettrace()
    sys.settrace(_on_line)
    try:
        yield
    finally:
        sys.settrace(previous)


_running: ContextVar[Probe] = ContextVar("probe")
