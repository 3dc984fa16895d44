"""NumPy arrays in Arrow's memory."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

_NUMBER_TYPES = {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "bhiqBHIQefd"}


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Like np.empty. Arrow's allocator keeps its pages, where NumPy's would fault each one in afresh."""
    size = shape if isinstance(shape, int) else math.prod(shape)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size * np.dtype(dtype).itemsize))


def as_numpy(numbers: pa.Array) -> np.ndarray:
    """A view of Arrow's numbers, of which none is null. Arrow's own way gives up the GIL, and queues for it."""
    kind = _NUMBER_TYPES[numbers.type.id]
    return np.frombuffer(numbers.buffers()[1] or b"", kind, len(numbers), numbers.offset * kind.itemsize)


class TextWords(NamedTuple):
    """A column of text, for a kernel that takes it eight bytes at a time."""

    offsets: np.ndarray  # where each cell starts, and where the last ends
    words: np.ndarray  # the eight bytes from each place, with the first as the lowest

    @classmethod
    def of(cls, text: pa.Array) -> "TextWords":
        offsets = np.frombuffer(text.buffers()[1], np.int32)[text.offset :][: len(text) + 1]
        own = np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
        padded = np.concatenate([own, np.zeros(8, np.uint8)], out=empty(len(own) + 8, np.uint8))
        return cls(offsets - offsets[0], np.ndarray(len(own) + 1, "<u8", padded, strides=(1,)))
