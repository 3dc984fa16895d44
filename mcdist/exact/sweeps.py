"""One step of x = b + Mx, for a sparse matrix M."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from mcdist.kernels.jit import inline, kernel

if TYPE_CHECKING:  # SciPy takes long to import, and many runs never need it
    from scipy.sparse import csr_array

Sparse: TypeAlias = "csr_array"

MOSTLY = 2 / 3  # of a matrix's weight


class _CompressedRows(NamedTuple):
    starts: np.ndarray
    columns: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, matrix: Sparse) -> "_CompressedRows":
        return cls(matrix.indptr, matrix.indices, matrix.data)


@inline
def _entries(matrix: _CompressedRows, row: int) -> range:
    return range(uint64(matrix.starts[row]), uint64(matrix.starts[row + 1]))


@kernel
def _sweep(matrix: _CompressedRows, b: np.ndarray, x: np.ndarray, out: np.ndarray, backwards: bool) -> None:
    for i in range(len(b)):
        state = len(b) - 1 - i if backwards else i
        total = 0.0
        for entry in _entries(matrix, state):
            total += matrix.data[entry] * x[uint64(matrix.columns[entry])]
        out[state] = b[state] + total


@kernel
def _leads_upwards(matrix: _CompressedRows) -> bool:
    """Whether states mostly lead to those with higher numbers."""
    up = down = 0.0
    for state in range(len(matrix.starts) - 1):
        for entry in _entries(matrix, state):
            up += matrix.data[entry] * (matrix.columns[entry] > state)
            down += matrix.data[entry] * (matrix.columns[entry] < state)
    return up > MOSTLY * (up + down)


def sweep(matrix: Sparse, b: np.ndarray, x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill `out` with b + Mx, and return it."""
    _sweep(_CompressedRows.of(matrix), b, x, out, False)
    return out


class GaussSeidel:
    """Sweeps in place, so that a state already sees the new values of those before it.

    A state should come after those that it leads to. Where the numbering does not say which way that is, the sweep goes
    forwards, since memory is read twice as fast so.
    """

    def __init__(self, matrix: Sparse) -> None:
        self._matrix = _CompressedRows.of(matrix)
        self._backwards = _leads_upwards(self._matrix)

    def sweep(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        _sweep(self._matrix, b, x, x, self._backwards)
        return x
