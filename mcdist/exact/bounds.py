"""The worst and best return over all paths that given actions allow."""

import numpy as np

from mcdist.core import graph
from mcdist.core.model import Model
from mcdist.core.table import END, Table, coming_state, outcomes_of
from mcdist.exact.memory import remembered
from mcdist.exact.moves import merged
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import prefetch

PATIENCE = 2e8  # outcomes looked at before a sum that still grows is taken to have no bound


@kernel
def _best(
    table: Table, weight: np.ndarray, sign: float, gamma: float, pathless: float, later: np.ndarray, out: np.ndarray
) -> bool:
    """One sweep. A state without an allowed action gets `pathless`. Returns whether any value has changed."""
    states, actions = weight.shape
    changed = False
    for state in range(states):
        best, acts = -np.inf, False
        for action in range(actions):
            if weight[state, action] > 0:
                for o in outcomes_of(table, state * actions + action):
                    prefetch(later, coming_state(table, o))
                    best = max(best, sign * table.reward[o] + gamma * later[table.next_state[o]])
                    acts = True
        out[state] = best if acts and not np.isnan(best) else pathless
        changed |= out[state] != later[state]
    return changed


def _looping(model: Model, allowed: np.ndarray) -> np.ndarray:
    """The least and the greatest of 0 and the rewards that an episode can meet again and again."""
    component = np.append(graph.components(model.matrix(allowed)), np.int32(END))
    own = model.by_outcome(np.where(allowed, component[:END, None], -2))
    loops = own == component[model.next_state]
    return np.array([model.reward.min(where=loops, initial=0), model.reward.max(where=loops, initial=0)])


def _gains_round_a_loop(model: Model, allowed: np.ndarray, sign: float) -> bool:
    """Whether some loop gains at every step. That is common where rewards are random, and quick to see."""
    from scipy.sparse import csr_array

    gains = (model.reward > 0 if sign > 0 else model.reward < 0) & (model.next_state != END) & model.by_outcome(allowed)
    firsts = np.append(0, gains.cumsum())[model.offsets[:: allowed.shape[1]]]
    next_state = model.next_state[gains]
    moves = csr_array((np.ones(len(next_state)), next_state, firsts), (len(allowed), len(allowed)))
    moves.sum_duplicates()
    return graph.has_cycle(moves)


def _swept(
    model: Model, allowed: np.ndarray, sign: float, gamma: float, first: float, pathless: float, steps: int
) -> tuple[np.ndarray, bool]:
    """By state, the greatest sum after so many sweeps from `first`. Also returns whether it has settled."""
    moves = merged(model, allowed.astype(float, order="C"))
    table = moves.table._replace(reward=moves.highest if sign > 0 else moves.lowest)
    best = np.append(np.full(len(allowed), first), 0.0)
    later = np.zeros_like(best)
    for _ in range(steps):
        later, best = best, later
        if not _best(table, moves.weight, sign, gamma, pathless, later, best):
            return best[:END], True
    return best[:END], False


def _undiscounted_sweeps(model: Model, allowed: np.ndarray, sign: float) -> int:
    """How many sweeps to try on endless episodes, or 0 if a loop shows that there is no bound."""
    if _gains_round_a_loop(model, allowed, sign):
        return 0
    rewards = sign * _looping(model, allowed)
    if (rewards <= 0).all():
        return len(allowed) + 1
    if (rewards >= 0).all():
        return 0
    return min(len(allowed) + 1, int(PATIENCE / len(model.reward)))


def _highest(
    model: Model, allowed: np.ndarray, starts: np.ndarray, sign: float, gamma: float, max_steps: int | None
) -> float:
    """The greatest return times `sign`, or inf if no bound is found."""
    if max_steps is not None or not model.recurs:
        best, _ = _swept(model, allowed, sign, gamma, 0.0, 0.0, max_steps or len(allowed) + 1)
    elif gamma < 1:  # from above, every sweep is a bound
        ceiling = max(sign * model.reward.max(), sign * model.reward.min(), 0) / (1 - gamma)
        steps = max(int(PATIENCE / (len(model.reward) + 5000)), 50)
        best, _ = _swept(model, allowed, sign, gamma, ceiling, 0.0, steps)
    else:  # from below, only values that have settled are
        steps = _undiscounted_sweeps(model, allowed, sign)
        if not steps:
            return np.inf
        best, has_settled = _swept(model, allowed, sign, gamma, -np.inf, -np.inf, steps)
        if not has_settled:
            return np.inf
    return float(best[starts > 0].max())


@remembered
def return_range(
    model: Model, allowed: np.ndarray, starts: np.ndarray, gamma: float, max_steps: int | None
) -> tuple[float, float] | None:
    """None if there is no bound on one side. All the targets that a behavior covers have the same."""
    allowed = allowed & graph.reachable(model.matrix(allowed), starts > 0)[:, None]
    ends = []
    for sign in (-1.0, 1.0):
        ends.append(sign * _highest(model, allowed, starts, sign, gamma, max_steps) + 0.0)  # never -0.0
        if not np.isfinite(ends[-1]):
            return None
    return ends[0], ends[1]
