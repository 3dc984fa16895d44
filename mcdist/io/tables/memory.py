"""NumPy arrays in Arrow's memory."""

import math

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
