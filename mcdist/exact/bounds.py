"""The worst and best return over all paths that given actions allow."""

import numpy as np

from mcdist.core import graph
from mcdist.core.model import Model
from mcdist.core.table import END, Table
from mcdist.kernels.jit import kernel

PATIENCE = 2e8  # outcomes looked at before a sum that still grows is taken to have no bound


@kernel
def _best(table: Table, allowed: np.ndarray, sign: float, gamma: float, later: np.ndarray, out: np.ndarray) -> None:
    states, actions = allowed.shape
    for state in range(states):
        best = -np.inf
        for action in range(actions):
            if allowed[state, action]:
                pair = state * actions + action
                for o in range(table.offsets[pair], table.offsets[pair + 1]):
                    best = max(best, sign * table.reward[o] + gamma * later[table.next_state[o]])
        out[state] = best


def _highest(
    model: Model, allowed: np.ndarray, starts: np.ndarray, sign: float, gamma: float, max_steps: int | None
) -> float:
    best, size = np.zeros(len(allowed) + 1), len(allowed)
    steps, sound = max_steps or size + 1, True  # sound: the bound holds even if the sweeps do not settle
    if max_steps is None and model.recurs:
        if gamma < 1:  # from above, every sweep is a bound
            best[:END] = max((sign * model.reward).max(), 0) / (1 - gamma)
            steps = max(int(PATIENCE / (len(model.reward) + 5000)), 50)
        else:
            component = np.append(graph.components(model.matrix(allowed)), END)
            own = model.by_outcome(np.where(allowed, component[:END, None], -2))
            looping = sign * model.reward[own == component[model.next_state]]
            if (looping > 0).any():
                if (looping >= 0).all():
                    return np.inf
                steps = min(steps, int(PATIENCE / len(model.reward)))
            best[:END], sound = -np.inf, False
    for _ in range(steps):
        later, best = best, np.zeros_like(best)
        _best(model.table, allowed, sign, gamma, later, best)
        best[:END][np.isnan(best[:END]) | ~allowed.any(axis=1)] = -np.inf if not sound else 0
        if np.array_equal(best, later):
            sound = True
            break
    return float(best[:END][starts > 0].max()) if sound else np.inf


def return_range(
    model: Model, allowed: np.ndarray, starts: np.ndarray, gamma: float, max_steps: int | None
) -> tuple[float, float] | None:
    allowed = allowed & graph.reachable(model.matrix(allowed), starts > 0)[:, None]
    low, high = (sign * _highest(model, allowed, starts, sign, gamma, max_steps) + 0.0 for sign in (-1.0, 1.0))
    return (low, high) if np.isfinite([low, high]).all() else None
