"""An optimal deterministic policy when there is no step limit, by policy iteration."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcdist.core import graph
from mcdist.core.arrays import frozen
from mcdist.core.model import Model
from mcdist.exact.endings import ending, staying, with_stop
from mcdist.exact.values import may_not_end, policy_values

GAIN = 1e-12  # a smaller gain may be rounding
TIE = 1e-9
LOSS = 1e-7  # the most that near ties may add up to over an episode


class Improved(NamedTuple):
    """Where policy iteration stops."""

    action: np.ndarray
    tied: np.ndarray  # by pair: as good as that action
    floor: np.ndarray  # by state: a value below this is not optimal
    unbounded: np.ndarray  # by state: a loop earns for ever, so no action is best


def one_hot(action: np.ndarray, available: np.ndarray) -> np.ndarray:
    return ((np.arange(available.shape[1]) == action[:, None]) & available).astype(float)


def _prefer(wanted: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The wanted actions, in the states that have any."""
    return np.where(wanted.any(axis=1, keepdims=True), wanted, others)


def _unit(model: Model, policy: np.ndarray, gamma: float, q: np.ndarray) -> np.ndarray:
    """By pair, the unit of the tolerances: 1, or less where all that is at stake is tiny, as with a rare event."""
    if model.reward.min() < 0 < model.reward.max():  # a small value may then be large ones that cancel
        q = policy_values(replace(model, reward=frozen(np.abs(model.reward))), policy, gamma, None).q
    own = np.where(policy > 0, np.abs(q), 0).sum(axis=1, keepdims=True)
    return np.asarray(np.minimum(100 * np.maximum(np.abs(q), own), 1))


def _iterate(
    model: Model, allowed: np.ndarray, action: np.ndarray, gamma: float, relative_tie: float = 1e-14
) -> Improved:
    """Improve only strictly, so that a policy that ends keeps ending, unless looping pays."""
    v = None
    unbounded = np.zeros(len(action), bool)
    while True:
        policy = one_hot(action, allowed)
        if gamma == 1 and (endless := may_not_end(model, policy)).any():
            unbounded |= graph.leading_to(model.matrix(allowed), endless)
            allowed = allowed & ~unbounded[:, None]
            continue
        v, q = policy_values(model, policy, gamma, None, v)
        gain = np.where(allowed, q - np.take_along_axis(q, action[:, None], axis=1), -np.inf)
        size = np.abs(v)[:, None]
        better = gain > GAIN * np.maximum(size, 1)
        if not better.any():
            unit = _unit(model, policy, gamma, q)
            better = gain > GAIN * np.maximum(size, unit)
            if not better.any():
                break
        best = np.where(better, gain, -np.inf).argmax(axis=1)
        action = np.where(better.any(axis=1), best, action)
    tied = gain >= -np.maximum(TIE * unit, relative_tie * size)
    scale = np.maximum(size, np.take_along_axis(unit, action[:, None], axis=1))
    return Improved(action, tied, v - LOSS * scale.ravel(), unbounded)


def _unbounded(model: Model) -> np.ndarray:
    """The states that lead to a loop which earns reward for ever, whether or not it can be left."""
    loops = staying(model, model.space.available)
    states = np.asarray(loops.any(axis=1))
    if not (loops & model.has(model.reward > 0)).any():
        return np.zeros_like(states)
    # Free to stop anywhere, a policy goes on for ever only where that pays.
    stop = np.full(len(states), loops.shape[1])
    paying = _iterate(with_stop(model, states), np.column_stack([loops, states]), stop, 1.0).unbounded
    return graph.leading_to(model.matrix(model.space.available), paying)


def _quickest(model: Model, allowed: np.ndarray) -> np.ndarray:
    """The allowed actions that end for certain, in the fewest expected steps."""
    safe, action = ending(model, allowed)
    counting = replace(model, reward=frozen(np.full(len(model.reward), -1.0)))
    return _iterate(counting, safe, action, 1.0, relative_tie=TIE).tied


class Optimum:
    """`best` marks the optimal actions.

    At gamma = 1, staying for ever where nothing is paid is worth 0. A state has no best action if it is
    `unbounded`, or if under every policy its rewards may go on for ever.
    """

    def __init__(self, model: Model, gamma: float) -> None:
        self.model, self.gamma = model, gamma
        self.unbounded = np.zeros(len(model.playable), bool)
        self.rests = np.zeros(model.space.shape, bool)
        if gamma == 1:
            self.unbounded = _unbounded(model)
            self.rests = staying(model, model.space.available & ~model.eventful)
        # To come to rest is as good as to stop, and policy iteration needs policies that end.
        self.solved = with_stop(model, np.asarray(self.rests.any(axis=1))) if self.rests.any() else model
        allowed = self.solved.space.available & ~self.unbounded[:, None]
        action = allowed.argmax(axis=1)
        if model.recurs:
            safe, toward_end = ending(self.solved, allowed)
            action = np.where(safe.any(axis=1), toward_end, action)
            allowed = safe if gamma == 1 else allowed
        self.improved = _iterate(self.solved, allowed, action, gamma)
        self.best = self.improved.tied[:, : model.space.shape[1]]

    def policy(self, behavior: np.ndarray | None = None) -> np.ndarray:
        """Ties go to actions that the behavior takes, then to the fewest expected steps, then to the first."""
        model, tied = self.model, self.best
        if behavior is not None:
            taken = _prefer(tied & (behavior > 0), tied)
            tied = np.where(ending(model, taken)[0].any(axis=1, keepdims=True), taken, tied)
        chosen = _quickest(model, tied) if (tied.sum(axis=1) > 1).any() else tied
        if self.rests.any():  # where no best policy ends, one must come to rest, not circle on the way
            chosen = _prefer(chosen, self._resting(_quickest(self.solved, self.improved.tied)))
        policy = self._first(_prefer(chosen, tied))
        iterated = one_hot(self.improved.action, self.improved.tied) > 0
        strict = self._first(self._resting(iterated))
        if np.array_equal(policy, strict):
            return policy
        loses = policy_values(model, policy, self.gamma, None, self.improved.floor).v < self.improved.floor
        return strict if loses.any() else policy

    def _resting(self, marked: np.ndarray) -> np.ndarray:
        """Marked actions of the solved model as the real one's: a stop becomes the actions that rest."""
        return np.where(marked[:, -1:], self.rests, marked[:, :-1]) if self.rests.any() else marked

    def _first(self, marked: np.ndarray) -> np.ndarray:
        available = self.model.space.available
        return one_hot(_prefer(marked, available).argmax(axis=1), available)
