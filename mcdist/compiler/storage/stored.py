"""A long list or array, or a deque. Its numbers are in memory, so that no code is written for each of them."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from mcdist.compiler.arithmetic import scalars
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.code import Unsupported
from mcdist.compiler.instructions import Region
from mcdist.compiler.known import Modelled, StandIn

MAX_SIZE = 100_000  # numbers, in a state and in any array that is written to
ENDS = 2  # a deque's buffer has its ring, and then where it starts and how long it is


class Version(StandIn):
    """Stands for a buffer's contents, until the next write."""


@dataclass(eq=False)
class Buffer:
    """The numbers behind a list, or behind an array and its views. Constants need no region until they are changed."""

    size: int
    types: frozenset[Any]  # that any of its numbers may have in plain Python
    bounds: Bounds  # if they are integers
    region: Region | None = None
    constants: np.ndarray | None = None
    version: Version = field(default_factory=Version)


@dataclass(eq=False)
class Stored(Modelled):
    """`window` is a view of bytes that are never read, one for each number of the buffer. NumPy keeps its strides.

    `shift` is added to each of its places, and may vary. Its class is list, np.ndarray or deque.
    """

    buffer: Buffer
    window: np.ndarray
    shift: Any = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.window.shape

    @property
    def size(self) -> int:
        return self.window.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(scalars.widest_type(self.buffer.types))

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.size == self.buffer.size and self.window.flags.c_contiguous

    @property
    def is_constant(self) -> bool:
        return self.buffer.constants is not None and isinstance(self.shift, int)

    def seen_as(self, window: np.ndarray, shift: Any = 0) -> "Stored":
        """Another view, whose window was made from this one's."""
        return Stored(self.cls, self.buffer, window, plus(self.shift, shift))

    def address(self, *position: Any) -> Any:
        """In the buffer. The position has a number for each axis, which is in range."""
        address = plus(self.shift, _first_place(self.window))
        for index, stride in zip(position, self.window.strides, strict=True):
            if stride:
                address = plus(address, index if stride == 1 else index * stride)
        return address

    def places(self) -> np.ndarray:
        """Those of all its numbers in the buffer, before the shift."""
        steps = np.indices(self.shape, sparse=True)
        places = sum(index * stride for index, stride in zip(steps, self.window.strides, strict=True))
        return np.broadcast_to(places + _first_place(self.window), self.shape)

    def __len__(self) -> int:
        if self.cls is deque:
            self.refuse()
        return len(self.window)

    def refusal(self) -> Unsupported:
        if self.cls is deque:
            return Unsupported(
                "uses a deque in a way that has no compiled form",
                "A deque has append, appendleft, pop, popleft, clear, copy, len and indexing, and can be looped over.",
            )
        name = "a list" if self.cls is list else "an array"
        return Unsupported(
            f"uses {name} of {self.size:,} numbers in a way that has no compiled form for one so long",
            "Keep its length, and write a loop over its indices, or np.where in place of a mask. "
            "Or give the Simulator compile=False to run it as plain Python.",
        )

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise self.refusal()

    def __getattr__(self, name: str) -> NoReturn:
        """Code for short lists and arrays that is given one of these refuses it, and does not fail."""
        if name.startswith("_") or not hasattr(self.cls, name):
            raise AttributeError(name)
        self.refuse()

    __iter__ = __getitem__ = __array__ = __index__ = __float__ = __bool__ = refuse


def plus(a: Any, b: Any) -> Any:
    """With no instruction for a 0."""
    if isinstance(a, int) and a == 0:
        return b
    return a if isinstance(b, int) and b == 0 else a + b


def new_window(shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape, np.uint8)


def _first_place(window: np.ndarray) -> int:
    root = window if window.base is None else window.base
    return int(window.ctypes.data - root.ctypes.data)


def is_stored(value: Any, *classes: type) -> bool:
    return isinstance(value, Stored) and value.cls in classes
