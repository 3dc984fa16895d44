"""An optimal deterministic policy that really ends its episodes, by policy iteration."""

from dataclasses import replace

import numpy as np

from mcdist.core import graph
from mcdist.core.model import END, Model
from mcdist.errors import McdistError
from mcdist.exact.values import Values, may_not_end, policy_values

TIE = 1e-9


def one_hot(action: np.ndarray, available: np.ndarray) -> np.ndarray:
    return ((np.arange(available.shape[1]) == action[:, None]) & available).astype(float)


def _steps_to_end(model: Model, allowed: np.ndarray) -> np.ndarray:
    """The fewest steps, with luck, before the last one. inf if there is no way."""
    from scipy.sparse import csgraph

    exits = np.flatnonzero((allowed & model.can_end).any(axis=1))
    if not len(exits):
        return np.full(len(allowed), np.inf)
    return np.asarray(csgraph.dijkstra(model.matrix(allowed).T, indices=exits, unweighted=True, min_only=True))


def _ending(model: Model, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The allowed actions after which ending can still be made certain, and a policy that makes it so."""
    while True:
        distance = np.append(_steps_to_end(model, allowed), -1).astype(np.float32)
        safe = allowed & (model.expected(np.isinf(distance)) == 0)
        if np.array_equal(safe, allowed):
            nearer = distance[model.next_state] < model.by_outcome(np.repeat(distance[:END], allowed.shape[1]))
            return safe, (safe * model.by_pair(model.probability * nearer)).argmax(axis=1)
        allowed = safe


def _iterate(model: Model, allowed: np.ndarray, action: np.ndarray, gamma: float) -> Values:
    """Improve only strictly, so that a policy that ends keeps ending, unless looping pays."""
    rows, v = np.arange(len(action)), None
    while True:
        policy = one_hot(action, allowed)
        if gamma == 1 and (endless := may_not_end(model, policy)).any():
            raise McdistError(
                f"No policy is optimal: from state {model.space.states.name(int(endless.argmax()))}, "
                "a loop earns reward for ever. Set gamma below 1."
            )
        v, q = policy_values(model, policy, gamma, None, v)
        q = np.where(allowed, q, -np.inf)
        better = q.max(axis=1) > q[rows, action] + 1e-12 * np.maximum(np.abs(v), 1)
        if not better.any():
            return Values(v, q)
        action = np.where(better, q.argmax(axis=1), action)


def _with_traps_as_endings(model: Model) -> Model:
    """States that never pay and never end, as some tables write their goals, become endings."""
    matters = (model.can_end | (model.by_pair(model.reward != 0) > 0)).any(axis=1)
    idle = np.append(~graph.leading_to(model.matrix(model.space.available), matters), False)
    return (
        replace(model, next_state=np.where(idle[model.next_state], np.int32(END), model.next_state))
        if idle.any()
        else model
    )


class Optimum:
    """`best` marks the optimal actions. States that cannot be sure to end have none, at gamma = 1."""

    def __init__(self, model: Model, gamma: float) -> None:
        self.model = model = _with_traps_as_endings(model) if model.recurs else model
        allowed = model.space.available
        action = allowed.argmax(axis=1)
        if model.recurs:
            safe, ending = _ending(model, allowed)
            action = np.where(safe.any(axis=1), ending, action)
            allowed = safe if gamma == 1 else allowed
        v, q = _iterate(model, allowed, action, gamma)
        self.best = allowed & (q >= (v - np.maximum(TIE, 1e-14 * np.abs(v)))[:, None])

    def policy(self, behavior: np.ndarray | None = None) -> np.ndarray:
        """Ties go to actions that the behavior takes, then to the fewest expected steps, then to the first."""
        model, tied = self.model, self.best
        if behavior is not None:
            taken = tied & (behavior > 0)
            taken = np.where(taken.any(axis=1, keepdims=True), taken, tied)
            tied = np.where(_ending(model, taken)[0].any(axis=1, keepdims=True), taken, tied)
        if (tied.sum(axis=1) > 1).any():
            safe, action = _ending(model, tied)
            v, q = _iterate(replace(model, reward=np.full(len(model.reward), -1.0)), safe, action, 1.0)
            quickest = safe & (q >= (v + TIE * v)[:, None])
            tied = np.where(safe.any(axis=1, keepdims=True), quickest, tied)
        available = model.space.available
        return one_hot(np.where(tied.any(axis=1, keepdims=True), tied, available).argmax(axis=1), available)
