"""Sums of the series b + Mb + M²b + ..., for a sparse matrix M with no negative entry."""

from typing import Any

import numpy as np

from mcdist.core import graph
from mcdist.errors import McdistError

DIRECT = 2000  # states up to which factorising is always cheap
MARGIN = 1e-12  # a spectral radius this close to 1 counts as 1
LONG = 1e8  # expected steps beyond which factorising loses half of its digits to cancellation


def _is_thin(matrix: Any) -> bool:
    """Whether the states can be ordered so that moves stay near, as in chains and grids."""
    from scipy.sparse import csgraph

    place, moves = np.argsort(csgraph.reverse_cuthill_mckee(matrix)), matrix.tocoo()
    return bool(np.abs(place[moves.row] - place[moves.col]).mean() * len(place) < 4e9)


def _factorised(system: Any, b: np.ndarray) -> np.ndarray | None:
    from scipy.sparse import linalg

    try:  # Pivots on the diagonal keep terms of one sign, so that tiny entries keep their digits.
        return np.asarray(linalg.splu(system.tocsc(), diag_pivot_thresh=0.0).solve(b))
    except RuntimeError:  # singular
        return None


def _iterated(system: Any, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Up to 200 steps from x. SciPy's tests for a breakdown are absolute, so b is scaled to 1."""
    from scipy.sparse import linalg

    scale = 2.0 ** np.frexp(np.abs(b).max())[1]
    return np.nan_to_num(linalg.bicgstab(system, b / scale, x0=x / scale, rtol=1e-14, maxiter=200)[0]) * scale


def _refined(system: Any, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """An iterative solver errs by a share of the largest entry. Each pass gives the tiny ones some 12 more digits."""
    for _ in range(30):
        residual = b - system @ x
        residual[np.abs(residual) <= 1e-11 * (abs(system) @ np.abs(x))] = 0
        if not residual.any():
            break
        x = x + _iterated(system, residual, np.zeros(len(b)))
    return x


@np.errstate(all="ignore")
def solve(matrix: Any, b: np.ndarray, near: np.ndarray | None = None) -> np.ndarray | None:
    """x = b + Mx, or None if it cannot be found."""
    from scipy.sparse import eye_array

    system = eye_array(len(b), format="csr") - matrix
    x = b * np.linspace(0.5, 1, len(b)) if near is None else np.nan_to_num(near)
    # Well-connected graphs converge fast and factorise badly; thin ones do the opposite.
    for attempt in range(5):
        if len(b) <= DIRECT or (attempt == 1 and _is_thin(matrix)):
            return _factorised(system, b)
        x = _iterated(system, b, x)
        if np.abs(system @ x - b).max() <= 1e-12 * max(np.abs(x).max(), np.abs(b).max()):
            return _refined(system, b, x)
    return None


def _eliminate(matrix: Any, b: np.ndarray, leak: np.ndarray) -> np.ndarray:
    """x = b + Mx, where each row of M falls short of 1 by `leak`.

    Gaussian elimination that never subtracts (Grassmann, Taksar and Heyman, 1985), so a leak may be of any size.
    """
    size = len(b)
    rows, pivot, x = np.column_stack([matrix.toarray(), leak, b]), np.empty(size), np.zeros(size)
    for i in range(size):
        pivot[i] = rows[i, i + 1 : -1].sum()
        callers = i + 1 + np.flatnonzero(rows[i + 1 :, i])
        rows[callers, i + 1 :] += np.outer(rows[callers, i] / pivot[i], rows[i, i + 1 :])
    for i in reversed(range(size)):
        x[i] = (rows[i, -1] + rows[i, :size] @ x) / pivot[i]
    return x


@np.errstate(all="ignore")
def _solve_chain(matrix: Any, b: np.ndarray, leak: np.ndarray, near: np.ndarray | None) -> np.ndarray | None:
    """`solve` for a Markov chain, whose episodes may be so long that 1 - leak rounds to 1."""
    if len(b) <= DIRECT and leak.min() < 1 / LONG:
        steps = solve(matrix, np.ones(len(b)))
        if steps is None or not ((steps > 0) & (steps < LONG)).all():
            return _eliminate(matrix, b, leak)
    x = solve(matrix, b, near)
    return None if x is None or np.abs(x).max() * MARGIN > np.abs(b).max() else x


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


def series(
    matrix: Any,
    b: np.ndarray,
    wild: np.ndarray | bool = False,
    near: np.ndarray | None = None,
    leak: np.ndarray | None = None,
) -> np.ndarray:
    """The sum, with inf where it has none: solving would give finite nonsense in the `wild`, diverging states.

    `near` is a guess at it. Where M holds chances, `leak` is what each row lacks of 1.
    """
    active = graph.leading_to(matrix, b != 0)
    wrong = graph.leading_to(matrix, ~np.isfinite(b) | (active & wild))
    x, keep = np.where(wrong, np.inf, 0.0), active & ~wrong
    if not keep.any():
        return x
    inner = matrix if keep.all() else matrix[keep][:, keep]
    near = None if near is None else near[keep]
    if leak is None:
        solution = solve(inner, b[keep], near)
    else:
        solution = _solve_chain(inner, b[keep], (leak + matrix @ ~keep)[keep], near)
    if solution is None:
        raise McdistError("The exact values of this table do not settle. Set max_steps, or gamma below 1.")
    x[keep] = solution
    return x
