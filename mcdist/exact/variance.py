"""The true variance of importance sampling, per episode, for first visits.

With <f> the sum of (pi^2 / b) P f over a state's actions and outcomes, and ' for the next state:

    u0 = <u0'>    u1 = <r u0' + g u1'>    u2 = <r^2 u0' + 2 g r u1' + g^2 u2'>

are E[W^2], E[W^2 G] and E[W^2 G^2]. The same equations with the TD error r + g v' - v in place of r
give w1 and w2 = E[W^2 (G - v)^2], the weighted estimator's, with nothing to cancel.
Per-decision's second moment is m = <r^2 + 2 g r v' + g^2 m'>.
"""

from typing import NamedTuple

import numpy as np

from mcdist.core import graph
from mcdist.core.model import Model
from mcdist.core.table import END, coming_state, outcomes_of
from mcdist.exact.linear import DIRECT, diverging, series
from mcdist.exact.moves import Moves, merged, unmerged
from mcdist.exact.sweeps import Sparse
from mcdist.exact.values import from_start, horizon, leak, settled, sweeps
from mcdist.kernels.jit import inline, kernel
from mcdist.kernels.lanes import prefetch
from mcdist.kernels.scratch import aligned

U0, U1, U2, W1, W2, M, VALUE = range(7)  # a state's row: the unknowns, and v
WIDTH = 8  # of a row, so that it is one cache line
DISCOUNTS = (0, 1, 2, 1, 2, 2)  # the power of gamma on each unknown's own term
STAGES = (U0, M), (W1, U1), (W2, U2)  # each unknown depends on itself, and on those of earlier stages
POSITIVE = slice(U0, M, 2)  # U0, U2 and W2, whose terms cannot cancel, so that they do settle
ROUNDING = 1e-13


class Variances(NamedTuple):
    """Numbers for the start, or arrays by cell. inf where infinite."""

    ordinary: np.ndarray
    weighted: np.ndarray
    per_decision: np.ndarray
    weight_square: np.ndarray  # E[W^2]


@inline
def _times(a: float, b: float) -> float:
    return 0.0 if a == 0 else a * b  # nothing times infinity is nothing


@inline
def _square(r: float, gamma: float, zeroth: float, first: float, second: float) -> float:
    """The second moment of r + gamma x, from the moments of x."""
    return _times(r, r * zeroth + _times(2 * gamma, first)) + _times(gamma**2, second)


@kernel
def _backup(moves: Moves, gamma: float, v: np.ndarray, later: np.ndarray, out: np.ndarray) -> None:
    """The rows of states whose values are `v`, from the rows a step `later`."""
    table, weight = moves.table, moves.weight
    states, actions = weight.shape
    for state in range(states):
        u0 = u1 = u2 = w1 = w2 = m = 0.0
        for action in range(actions):
            if weight[state, action] > 0:
                for o in outcomes_of(table, state * actions + action):
                    prefetch(later[coming_state(table, o)], U0)
                    p, r = weight[state, action] * table.probability[o], table.reward[o]
                    after = later[table.next_state[o]]
                    ahead = gamma * after[VALUE]
                    error = r + ahead - v[state]
                    if abs(error) <= ROUNDING * (abs(r) + abs(ahead)):
                        error = 0.0
                    scatter = _times(moves.variance[o], after[U0])
                    u0 += p * after[U0]
                    u1 += p * (_times(r, after[U0]) + _times(gamma, after[U1]))
                    w1 += p * (_times(error, after[U0]) + _times(gamma, after[W1]))
                    u2 += p * (scatter + _square(r, gamma, after[U0], after[U1], after[U2]))
                    w2 += p * (scatter + _square(error, gamma, after[U0], after[W1], after[W2]))
                    m += p * (moves.variance[o] + r * (r + 2 * ahead) + _times(gamma**2, after[M]))
        row = out[state]
        row[U0], row[U1], row[U2], row[W1], row[W2], row[M] = u0, u1, u2, w1, w2, m
        row[VALUE] = v[state]


def _new_rows(states: int) -> np.ndarray:
    """All 0, but for the last. That is END's, where the weight is 1."""
    rows = aligned((states + 1) * WIDTH).reshape(-1, WIDTH)
    rows[END, U0] = 1
    return rows


def _tilted(target: np.ndarray, behavior: np.ndarray, power: float) -> np.ndarray:
    """pi^p b^(1 - p), which is infinite where the behavior leaves a gap."""
    with np.errstate(all="ignore"):
        return np.where(target > 0, target * (target / behavior) ** (power - 1), 0.0)


def _discounted(matrix: Sparse, discount: float) -> Sparse:
    if discount == 1:
        return matrix
    scaled = discount * matrix
    scaled.eliminate_zeros()  # which the graph would take for moves
    return scaled


class SecondMoments:
    """The unknowns by state. `values` are the target's, which serve where there is no limit."""

    def __init__(
        self,
        model: Model,
        target: np.ndarray,
        behavior: np.ndarray,
        gamma: float,
        limit: int | None,
        values: np.ndarray,
    ) -> None:
        self.model, self.gamma = model, gamma
        self.on_policy = np.array_equal(target, behavior)
        weight = np.ascontiguousarray(_tilted(target, behavior, 2))
        self.moments = self.later = _new_rows(len(target))
        self.moments[:, U0] = 1
        if (steps := horizon(model, limit)) is None:
            self.v = np.append(values, 0.0)
            self.moments[:, VALUE] = self.v
            self._solve(weight)
        else:
            self._sweep(weight, target, steps)

    def _sweep(self, weight: np.ndarray, target: np.ndarray, steps: int) -> None:
        """Back the unknowns up beside the values, until no steps are left or nothing moves."""
        moves = merged(self.model, weight)
        self.later = _new_rows(len(target))
        for v, v_later in sweeps(self.model, target, self.gamma, steps):
            self.v = v
            spare, self.later = self.later, self.moments
            self.moments = self._backup(moves, v, spare)
            if settled(v, v_later) and settled(self.moments[:, POSITIVE].ravel(), self.later[:, POSITIVE].ravel()):
                break

    def _solve(self, weight: np.ndarray) -> None:
        """A backup with a stage's unknowns at 0 gives their constant terms."""
        moves = unmerged(self.model, weight)
        undiscounted = self.model.matrix(np.nan_to_num(weight, posinf=0))
        if self.on_policy:
            discount = self.gamma**2
            constant = self._backup(moves, self.v)[:END, W2].copy()
            lost = leak(self.model, weight, discount)
            self.moments[:END, W2] = series(_discounted(undiscounted, discount), constant, leak=lost)
            return
        wild: dict[float, np.ndarray] = {}
        self.moments[:END, U0] = 0
        spare = _new_rows(len(weight))
        for stage in STAGES:
            constants = self._backup(moves, self.v, spare)[:END, stage].T.copy()
            for unknown, constant in zip(stage, constants, strict=True):
                discount = self.gamma ** DISCOUNTS[unknown]
                matrix = _discounted(undiscounted, discount)
                if discount not in wild:
                    wild[discount] = diverging(matrix)
                self.moments[:END, unknown] = series(matrix, constant, wild[discount], self._guess(unknown))

    @np.errstate(all="ignore")
    def _guess(self, unknown: int) -> np.ndarray | None:
        """The moments of G follow from those of G - v. The terms may cancel, so the solver still has the last word."""
        moments, v = self.moments[:END], self.v[:END]
        if unknown == U1:
            return moments[:, W1] + v * moments[:, U0]
        if unknown == U2:
            return moments[:, W2] + v * (moments[:, W1] + moments[:, U1])
        return None

    def _backup(self, moves: Moves, v: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The unknowns of each row of the moves, and last those of END."""
        out = _new_rows(len(moves.weight)) if out is None else out
        _backup(moves, self.gamma, v, self.later, out)
        return out

    def _variances(self, moments: np.ndarray, v: np.ndarray | float) -> Variances:
        weighted = ordinary = per_decision = moments[..., W2]
        if not self.on_policy:
            with np.errstate(all="ignore"):
                ordinary = moments[..., U2] - np.square(v)
                per_decision = moments[..., M] - np.square(v)
        parts = (ordinary, weighted, per_decision, moments[..., U0])
        return Variances(*(np.where(np.isfinite(x), np.maximum(x, 0), np.inf) for x in parts))

    def of_start(self, starts: np.ndarray) -> Variances:
        value = from_start(starts, self.v[:END])
        used = starts > 0
        moments = self.moments[:END][used]
        offset = self.v[:END][used] - value
        apart = np.abs(offset) > ROUNDING * abs(value)
        with np.errstate(all="ignore"):
            moments[apart, W2] += (offset * (2 * moments[:, W1] + offset * moments[:, U0]))[apart]
            return self._variances((starts[used, None] * moments).sum(axis=0), value)

    def of_states(self, states: int) -> Variances:
        return self._variances(self.moments[:states], self.v[:states])

    def of_actions(self, q: np.ndarray) -> Variances:
        """Each pair is backed up like a state with one action."""
        moments = self._backup(unmerged(self.model, np.ones((q.size, 1))), q.ravel())
        return self._variances(moments[:END], q.ravel())


def tail_index(model: Model, target: np.ndarray, behavior: np.ndarray, starts: np.ndarray) -> float:
    """The order from which the weights' moments are infinite, without a step limit."""
    component = graph.components(model.matrix(target > 0))
    grows = np.isin(component, component[(target > behavior).any(axis=1)])  # elsewhere no loop adds weight
    seen = graph.reachable(model.matrix(target > 0), starts > 0) & grows

    def infinite(power: float) -> bool:
        weight = np.minimum(_tilted(target, behavior, power), 1e100) * seen[:, None]
        return bool(diverging(model.matrix(weight)).any())

    low, high = 1.0, 64.0
    if not seen.any() or not model.recurs or not infinite(high):
        return np.inf
    while high - low > (1e-10 if len(starts) <= DIRECT else 1e-3):
        middle = (low + high) / 2
        low, high = (low, middle) if infinite(middle) else (middle, high)
    return high
