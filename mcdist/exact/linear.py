"""Sums of the series b + Mb + M²b + ..., for a sparse matrix M with no negative entry."""

from typing import TYPE_CHECKING

import numpy as np

from mcdist.core import graph
from mcdist.core.thread_pools import one_thread
from mcdist.errors import McdistError
from mcdist.exact.sweeps import GaussSeidel, Sparse, sweep

if TYPE_CHECKING:  # SciPy takes long to import, and many runs never need it
    from scipy.sparse.linalg import SuperLU

DIRECT = 2000  # states up to which factorising is always cheap
MEDIUM, NARROW = 100_000, 200  # and up to which it is, if the graph is at most so wide
MOST_FILL = 4e9  # states times width, up to which factorising is the last resort
MARGIN = 1e-12  # a spectral radius this close to 1 counts as 1
LONG = 1e8  # expected steps beyond which factorising loses half of its digits to cancellation


def _residual(matrix: Sparse, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.asarray(sweep(matrix, b, x, np.empty(len(b))) - x)


def _width(matrix: Sparse) -> float:
    """How far a move goes on average, in an order of states that keeps moves near. Chains and grids are narrow."""
    from scipy.sparse import csgraph

    place = np.argsort(csgraph.reverse_cuthill_mckee(matrix))
    moves = matrix.tocoo()
    return float(np.abs(place[moves.row] - place[moves.col]).sum() / max(moves.nnz, 1))


def _factors(matrix: Sparse) -> "SuperLU | None":
    """Of I - M, or None if it is singular. Pivots on the diagonal keep the digits of tiny entries."""
    from scipy.sparse import eye_array, linalg

    try:
        return linalg.splu((eye_array(matrix.shape[0]) - matrix).tocsc(), diag_pivot_thresh=0.0)
    except RuntimeError:
        return None


def _factorised(matrix: Sparse, b: np.ndarray, most_steps: float | None) -> np.ndarray | None:
    if (factors := _factors(matrix)) is None:
        return None
    if most_steps is not None:
        steps = factors.solve(np.ones(len(b)))
        if not ((steps > 0) & (steps < most_steps)).all():
            return None
    return np.asarray(factors.solve(b))


def _iterated(matrix: Sparse, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Up to 200 steps of BiCGSTAB from x, towards the fixed point of a Gauss-Seidel sweep.

    That takes half as many steps as x = b + Mx itself would, at the same cost a step.
    """
    from scipy.sparse import linalg

    gauss_seidel = GaussSeidel(matrix)
    zeros = np.zeros(len(b))

    def minus_swept(y: np.ndarray) -> np.ndarray:
        swept = gauss_seidel.sweep(zeros, y.copy())
        return np.subtract(y, swept, out=swept)

    constant = gauss_seidel.sweep(b, np.zeros(len(b)))
    scale = 2.0 ** np.frexp(np.abs(constant).max())[1]  # SciPy's tests for a breakdown are absolute
    system = linalg.LinearOperator(matrix.shape, minus_swept, dtype=float)
    with one_thread():  # more threads would only wait for memory, and change the last digits
        x, _ = linalg.bicgstab(system, constant / scale, x0=x / scale, rtol=1e-14, maxiter=200)
    return np.nan_to_num(x) * scale


def _refined(matrix: Sparse, b: np.ndarray, x: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, bool]:
    """An iterative solver errs by a share of the largest entry. Each pass gives the tiny ones some 12 more digits.

    Also returns whether that was enough for all.
    """
    own_share = 1 - 2 * np.minimum(matrix.diagonal(), 1)
    for _ in range(12):
        size = np.abs(x)
        terms = size * own_share + matrix @ size  # |I - M| |x|
        residual[np.abs(residual) <= 1e-11 * terms + 1e-15 * size] = 0
        if not residual.any():
            underflows = (x != 0) & (size < 1e-280)
            return x, not underflows.any()
        x = x + _iterated(matrix, residual, np.zeros(len(b)))
        residual = _residual(matrix, b, x)
    return x, False


def _first_guess(matrix: Sparse, b: np.ndarray, near: np.ndarray | None) -> np.ndarray:
    """`near`, if it is any better than 0. Else an uneven guess, since an even one may make BiCGSTAB break down."""
    if near is not None:
        near = np.nan_to_num(near, posinf=0, neginf=0)
        if np.abs(_residual(matrix, b, near)).max() < np.abs(b).max():
            return near
    return b * np.linspace(0.5, 1, len(b))


@np.errstate(all="ignore")
def solve(
    matrix: Sparse, b: np.ndarray, near: np.ndarray | None = None, most_steps: float | None = None
) -> np.ndarray | None:
    """x = b + Mx, or None if it cannot be found, or if a chain runs so long that rounding would spoil it.

    Well-connected graphs converge fast and factorise badly; narrow ones do the opposite.
    """
    if len(b) <= DIRECT or (len(b) <= MEDIUM and _width(matrix) <= NARROW):
        return _factorised(matrix, b, most_steps)
    x = _first_guess(matrix, b, near)
    for attempt in range(5):
        if attempt == 1 and len(b) * _width(matrix) < MOST_FILL:
            return _factorised(matrix, b, most_steps)
        x = _iterated(matrix, b, x)
        residual = _residual(matrix, b, x)
        if np.abs(residual).max() <= 1e-12 * max(np.abs(x).max(), np.abs(b).max()):
            x, accurate = _refined(matrix, b, x, residual)
            if accurate or attempt > 0:
                return x
    return None


@np.errstate(all="ignore")
def _eliminate(matrix: Sparse, b: np.ndarray, leak: np.ndarray) -> np.ndarray:
    """x = b + Mx, where each row of M falls short of 1 by `leak`.

    Gaussian elimination that never subtracts (Grassmann, Taksar and Heyman, 1985), so a leak may be of any size.
    """
    size = len(b)
    rows = np.column_stack([matrix.toarray(), leak, b])
    pivot, x = np.empty(size), np.zeros(size)
    for i in range(size):
        pivot[i] = rows[i, i + 1 : -1].sum()
        callers = i + 1 + np.flatnonzero(rows[i + 1 :, i])
        rows[callers, i + 1 :] += np.outer(rows[callers, i] / pivot[i], rows[i, i + 1 :])
    for i in reversed(range(size)):
        x[i] = (rows[i, -1] + rows[i, :size] @ x) / pivot[i]
    return x


def _solve_chain(matrix: Sparse, b: np.ndarray, leak: np.ndarray, near: np.ndarray | None) -> np.ndarray | None:
    """`solve` for a Markov chain, whose episodes may be so long that 1 - leak rounds to 1."""
    if len(b) > DIRECT:
        x = solve(matrix, b, near, most_steps=1 / MARGIN)
        is_too_long = x is not None and np.abs(x).max() * MARGIN > np.abs(b).max()
        return None if is_too_long else x
    x = solve(matrix, b, most_steps=LONG)
    return _eliminate(matrix, b, leak) if x is None else x


def _witnesses(matrix: Sparse) -> np.ndarray:
    """Marks some state of each component whose spectral radius is 1 or more, and every state if it cannot tell.

    The radius is below 1 exactly when x = 1 + Mx has a positive solution, and when I - M has positive pivots.
    """
    size = matrix.shape[0]
    if size > DIRECT:
        signs = solve(matrix, np.ones(size))
    else:  # pivots do not overflow where x does
        factors = _factors(matrix)
        signs = None if factors is None else factors.U.diagonal()[factors.perm_c]
    return np.ones(size, bool) if signs is None else ~(signs > 0)


def diverging(matrix: Sparse) -> np.ndarray:
    """The states of those components whose spectral radius is 1 or more, or too near 1 to tell."""
    if (1 + MARGIN) * matrix.sum(axis=1).max() < 1:  # which bounds every radius
        return np.zeros(matrix.shape[0], bool)
    component = graph.components(matrix)
    inner = matrix.copy()
    stays_inside = np.repeat(component, np.diff(inner.indptr)) == component[inner.indices]
    inner.data *= (1 + MARGIN) * stays_inside
    inner.eliminate_zeros()
    x = np.ones(len(component))
    above = np.zeros(len(component), bool)
    # The power method settles most components of a large table. A small one is quicker to factorise.
    attempts, power_steps = (1, 0) if len(x) <= DIRECT else (10, 10)
    for _ in range(attempts):
        # For any positive x, the radius lies between the least and the greatest (Mx) / x.
        grows = inner @ x >= x
        shrinks = np.bincount(component, ~grows)[component] > 0
        above |= ~shrinks
        undecided = ~above & (np.bincount(component, grows)[component] > 0)
        if not undecided.any():
            return above
        for _ in range(power_steps):
            x = 0.1 * x + inner @ x
            x = np.maximum(x / np.bincount(component, x)[component], 1e-300)
    witnesses = _witnesses(inner[undecided][:, undecided])
    return above | np.isin(component, component[undecided][witnesses])


def series(
    matrix: Sparse,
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
    x = np.where(wrong, np.inf, 0.0)
    keep = active & ~wrong
    if not keep.any():
        return x
    inner = matrix if keep.all() else matrix[keep][:, keep]
    near = None if near is None else near[keep]
    if leak is None:
        solution = solve(inner, b[keep], near)
    else:
        leaving = leak + matrix @ ~keep
        solution = _solve_chain(inner, b[keep], leaving[keep], near)
    if solution is None:
        raise McdistError("The exact values of this table do not settle. Set max_steps, or gamma below 1.")
    x[keep] = solution
    return x
