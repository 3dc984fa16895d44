"""Sums of the series b + Mb + M²b + ..., for a sparse matrix M with no negative entry."""

from typing import Any

import numpy as np

from mcdist.core import graph
from mcdist.errors import McdistError

DIRECT = 2000  # states up to which factorising is always cheap
MARGIN = 1e-12  # a spectral radius this close to 1 counts as 1


def _is_thin(matrix: Any) -> bool:
    """Whether the states can be ordered so that moves stay near, as in chains and grids."""
    from scipy.sparse import csgraph

    place, moves = np.argsort(csgraph.reverse_cuthill_mckee(matrix)), matrix.tocoo()
    return bool(np.abs(place[moves.row] - place[moves.col]).mean() * len(place) < 4e9)


def solve(matrix: Any, b: np.ndarray, near: np.ndarray | None = None) -> np.ndarray | None:
    """x = b + Mx, or None if it cannot be found."""
    from scipy.sparse import eye_array, linalg

    system = eye_array(len(b), format="csr") - matrix
    x = b * np.linspace(0.5, 1, len(b)) if near is None else np.nan_to_num(near)
    # Well-connected graphs converge fast and factorise badly; thin ones do the opposite.
    for attempt in range(5):
        if len(b) <= DIRECT or (attempt == 1 and _is_thin(matrix)):
            return np.asarray(linalg.splu(system.tocsc()).solve(b))
        with np.errstate(all="ignore"):
            x = np.nan_to_num(linalg.bicgstab(system, b, x0=x, rtol=1e-14, maxiter=200)[0])
            if np.abs(system @ x - b).max() <= 1e-12 * max(np.abs(x).max(), np.abs(b).max()):
                return np.asarray(x)
    return None


def diverging(matrix: Any) -> np.ndarray:
    """The states of those components whose spectral radius is 1 or more, or too near 1 to tell."""
    component, inner = graph.components(matrix), matrix.copy()
    inner.data *= (1 + MARGIN) * (np.repeat(component, np.diff(inner.indptr)) == component[inner.indices])
    inner.eliminate_zeros()
    x, above = np.ones(len(component)), np.zeros(len(component), bool)
    for _ in range(1 if len(x) <= DIRECT else 10):
        # For any positive x, the radius lies between the least and the greatest (Mx) / x.
        grows = inner @ x >= x
        shrinks = np.bincount(component, ~grows)[component] > 0
        above |= ~shrinks
        undecided = ~above & (np.bincount(component, grows)[component] > 0)
        if not undecided.any():
            return above
        for _ in range(10 * (len(x) > DIRECT)):
            x = 0.1 * x + inner @ x
            x = np.maximum(x / np.bincount(component, x)[component], 1e-300)
    # The radius is below 1 exactly when x = 1 + Mx has a positive solution.
    solution = solve(inner[undecided][:, undecided], np.ones(undecided.sum()))
    return above | np.isin(component, component[undecided][slice(None) if solution is None else ~(solution > 0)])


def series(matrix: Any, b: np.ndarray, wild: np.ndarray | bool = False, near: np.ndarray | None = None) -> np.ndarray:
    """The sum, with inf where it has none: solving would give finite nonsense in the `wild`, diverging states."""
    active = graph.leading_to(matrix, b != 0)
    wrong = graph.leading_to(matrix, ~np.isfinite(b) | (active & wild))
    x, keep = np.where(wrong, np.inf, 0.0), active & ~wrong
    if keep.any():
        solution = solve(matrix if keep.all() else matrix[keep][:, keep], b[keep], None if near is None else near[keep])
        if solution is None:
            raise McdistError("The exact values of this table do not settle. Set max_steps, or gamma below 1.")
        x[keep] = solution
    return x
