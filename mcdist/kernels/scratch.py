"""The memory that kernels work in."""

import numpy as np
from numpy.typing import DTypeLike


def aligned(size: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    padded = np.zeros(size + 64, dtype)
    skip = -padded.ctypes.data % 64 // padded.itemsize
    return padded[skip : skip + size]


class Scratch:
    """Named buffers that a worker reuses. They start as zeros, and grow on demand."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self.room = 0  # the most steps that a block has needed

    def __call__(self, name: str, size: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            # Staggered, because arrays at the same offset in their pages stall each other's loads.
            stagger = 80 * (len(self._buffers) % 12)
            buffer = self._buffers[name] = aligned(size + size // 8 + stagger, dtype)[stagger:]
        return buffer[:size]
