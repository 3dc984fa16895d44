"""The function that is being written, and what the tracer knows at this point of it."""

import contextlib
import itertools
import linecache
import os
import sys
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcdist.compiler.bounds import Bounds
from mcdist.compiler.growth import Growth
from mcdist.compiler.instructions import Constant, Instruction, Operand, Region, Register, Routine

MAX_INSTRUCTIONS = 60_000
MAX_ITEMS = 1024  # in a list or array that is taken apart
LONG = 32  # a list or an array of so many numbers is in memory
PACKAGE = str(Path(__file__).parents[1]) + os.sep
LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", "pyarrow", "sklearn", "torch"}  # never looked into
Places = tuple[tuple[str, int], ...]  # file and line of each call in the user's code, outermost first

_tracing = threading.local()


class Unsupported(Exception):
    """Python that has no vector form. The argument completes "it ..."."""

    def __init__(
        self, reason: str, way_out: str = "Give the Simulator compile=False to run it as plain Python."
    ) -> None:
        self.reason, self.way_out, self.places = reason, way_out, current().places


class Crash(Exception):
    """The compiler itself has failed, at these places. Its error is the cause."""

    def __init__(self) -> None:
        self.places = current().places


class Misuse(TypeError):
    """Raised by a tagged number that is used as it must not be. Compiling stops, even if no lane would get there."""

    reason: str  # completes "it ..."


class Unreachable(Exception):
    """Every lane that gets here has a fault."""


class Fault(NamedTuple):
    """A check in compiled code."""

    reason: str
    places: Places


class Mistake(Fault):
    """One of the user's, which plain Python would make too, and not point out."""


class CompilerFault(Fault):
    """An error met while tracing, whose text is the reason. It is the compiler's own, unless Python has it too."""


class Mark(NamedTuple):
    """How many of each had been written at some point."""

    instructions: int
    faults: int
    tables: int


def show(places: Places) -> str:
    lines = [f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}' for file, line in places]
    return "".join(line.rstrip() for line in lines)


class Code:
    """A function of a row's columns, which stops at the first fault."""

    def __init__(self, long: int = LONG, growth: Growth | None = None) -> None:
        self.long = long  # the size from which lists and arrays are in memory
        self.growth = growth or Growth()

        # What has been written.
        self.instructions: list[Instruction] = []
        self.outputs: dict[int, Operand] = {}  # by column
        self.ended: Operand = Constant(bool, False)
        self.tables: list[np.ndarray] = []
        self.faults: list[Fault] = []
        self.branches: dict[Hashable, int] = {}  # the number of each way through the user's code
        self.sizes = Counter[Places]()  # the instructions that each line has written
        self.origins: dict[int, Instruction] = {}  # of each register that may be used here
        self._copies: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._watched: set[int] = set()
        self._numbers = itertools.count()

        # Where the tracer is.
        self.mask: Any = True  # the lanes that the present statement runs in
        self.places: Places = ()
        self.site: tuple[Hashable, ...] = ()  # the present operation of each call, also of the compiler's own
        self.frames: list[Any] = []  # the stack of each call in the user's code

        # What the traced code has made, mostly by `id`. `storage/aliases.py` reads these.
        self.owned: dict[int, tuple[Any, Any]] = {}  # lists and arrays, each with the mask of that time
        self.shared: dict[int, Any] = {}  # copies of those that had several names, and their originals
        self.snapshots: list[tuple[Any, Any]] = []  # copies made to be read, each with its originals
        self.reordered: dict[int, Any] = {}  # arrays that NumPy may lay out otherwise in memory than we do
        self.births: dict[int, tuple[Any, Hashable]] = {}  # each list, with its birthplace or None
        self.before_loop: set[int] = set()  # the containers that were made before the present compiled loop
        self.functions: set[Any] = set()  # by `def` or `lambda`

    def register(self, kind: type, bounds: Bounds) -> Register:
        return Register(kind, next(self._numbers), bounds)

    def region(self, kind: type, size: int, column: int | None = None) -> Region:
        return Region(kind, next(self._numbers), size, column)

    def add(self, operation: str, *operands: Operand, result: Register | None = None, detail: Any = None) -> None:
        for operand in operands:
            if isinstance(operand, Register):
                self.origin(operand)
        instruction = Instruction(operation, operands, result, detail)
        self.instructions.append(instruction)
        self.sizes[self.places] += 1
        if result:
            self.origins[result.number] = instruction

    def origin(self, register: Register) -> Instruction:
        if register.number not in self.origins:
            raise Unsupported(
                "takes a number out of a loop inside a function, an iterator or a dict",
                "Give the variable that takes it out a value of the same form before the loop.",
            )
        return self.origins[register.number]

    def expire(self, first: int) -> None:
        """The results of the instructions from this one on may no longer be used, as their loop is over."""
        for instruction in self.instructions[first:]:
            if instruction.result:
                self.origins.pop(instruction.result.number, None)

    def mark(self) -> Mark:
        return Mark(len(self.instructions), len(self.faults), len(self.tables))

    def take_back(self, mark: Mark) -> None:
        """Drop all that has been written since."""
        self.expire(mark.instructions)
        del self.instructions[mark.instructions :], self.faults[mark.faults :], self.tables[mark.tables :]

    def check_size(self) -> None:
        if len(self.instructions) > MAX_INSTRUCTIONS:
            self.places, size = max(self.sizes.items(), key=lambda item: (bool(item[0]), item[1]))
            raise Unsupported(
                f"comes to more than {MAX_INSTRUCTIONS:,} instructions, {size / self.sizes.total():.0%} of them here",
                "A comprehension, or a loop that appends, may be written out for each round. Make the list first, as "
                "in np.zeros(n), and fill it in a `for` loop, which is compiled once.",
            )

    def inherit(self, made: Any, source: Any) -> None:
        """Give a list the birthplace of the one that it is a copy of."""
        self.births[id(made)] = made, self._birthplace(source)

    def _birthplace(self, items: Any) -> Hashable:
        return self.births[id(items)][1] if id(items) in self.births else None

    def promote(self, lists: Iterable[Any]) -> None:
        """Start again, with lengths that vary for these lists. It returns where that cannot be done."""
        self.growth.promote(filter(None, map(self._birthplace, lists)))

    def fault(self, reason: str, kind: type[Fault] = Fault) -> int:
        """The number of a new check, at the present line."""
        self.faults.append(kind(reason, self.places))
        return len(self.faults) - 1

    def watch(self, lanes: Register, branch: Hashable) -> None:
        """Have these lanes reported, while steps that take this branch from here are wanted."""
        if lanes.number not in self._watched:
            self._watched.add(lanes.number)
            self.add("watch", lanes, detail=self.branches.setdefault((self.places, branch), len(self.branches)))

    @contextlib.contextmanager
    def under(self, mask: Any) -> Iterator[None]:
        """Within, statements run in these lanes."""
        outer, self.mask = self.mask, mask
        try:
            yield
        finally:
            self.mask = outer

    @contextlib.contextmanager
    def merging(self, lanes: Any, others: Any) -> Iterator[None]:
        """Within, a choice by `lanes` matters only in those and the others. That lets `skips` jump over a branch."""
        first = len(self.instructions)
        yield
        if hasattr(lanes, "register") and hasattr(others, "register"):
            for place, each in enumerate(self.instructions[first:], first):
                if each.operation == "select" and each.operands[0] == lanes.register:
                    self.instructions[place] = each._replace(operands=(*each.operands, others.register))

    def copy_of(self, table: np.ndarray, dtype: type) -> np.ndarray:
        """One for all the places that read the user's array."""
        memory = repr(table.__array_interface__)
        if memory not in self._copies:
            self._copies[memory] = table, np.array(table, dtype)
        return self._copies[memory][1]

    def routine(self, columns: int) -> Routine:
        return Routine(self.instructions, self.outputs, self.ended, columns).pruned()


def current() -> Code:
    code: Code = _tracing.code
    return code


@contextlib.contextmanager
def writing(code: Code) -> Iterator[None]:
    _tracing.code = code
    try:
        yield
    finally:
        del _tracing.code
