"""Sums of the series b + Mb + M²b + ..., for a sparse matrix M with no negative entry."""

from typing import Any

import numpy as np

from mcdist import graph

DIRECT = 2000  # states up to which factorising is always cheap
MARGIN = 1e-12  # a spectral radius this close to 1 counts as 1


def solve(matrix: Any, b: np.ndarray) -> np.ndarray:
    """x = b + Mx."""
    from scipy.sparse import eye_array, linalg

    system = eye_array(len(b), format="csr") - matrix
    if len(b) > DIRECT:
        # Well-connected graphs converge fast and factorise badly; chains and grids do the opposite.
        with np.errstate(all="ignore"):
            x = linalg.bicgstab(system, b, x0=b * np.linspace(0.5, 1, len(b)), rtol=1e-14, maxiter=500)[0]
            if np.abs(system @ x - b).max() <= 1e-12 * np.abs(x).max():
                return np.asarray(x)
    return np.asarray(linalg.splu(system.tocsc()).solve(b))


def diverging(matrix: Any) -> np.ndarray:
    """The states of those components whose spectral radius is 1 or more."""
    component = graph.components(matrix)
    inner = matrix.tocoo(copy=True)
    inner.data *= (1 + MARGIN) * (component[inner.row] == component[inner.col])
    inner = inner.tocsr()
    inner.eliminate_zeros()
    if inner.sum(axis=1).max() < 1:
        return np.zeros(len(component), bool)
    # The radius is below 1 exactly when x = 1 + Mx has a positive solution.
    return np.isin(component, component[~(solve(inner, np.ones(len(component))) > 0)])


def series(matrix: Any, b: np.ndarray, converges: bool = False) -> np.ndarray:
    """The sum, with inf where it has none. Merely solving x = b + Mx would give finite nonsense there."""
    active = graph.leading_to(matrix, b != 0)
    wrong = ~np.isfinite(b)
    if not converges and active.any():
        wrong |= active & diverging(matrix)
    wrong = graph.leading_to(matrix, wrong)
    x, keep = np.where(wrong, np.inf, 0.0), active & ~wrong
    if keep.any():
        x[keep] = solve(matrix if keep.all() else matrix[keep][:, keep], b[keep])
    return x
