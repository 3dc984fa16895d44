"""Backward induction: the values of a table with 1, 2, 3 and more steps left.

    V(s) ← max over a of r(s, a) + γ Σ P(s′ | s, a) V(s′)

It is compiled, since control solves its counted model many times in each run.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import uint64

from mcdist.core.table import Table
from mcdist.exact.values import SETTLED
from mcdist.kernels.jit import inline, kernel


class Accuracy(NamedTuple):
    settled: float = SETTLED  # sweeps stop once no value moves by this share
    gain: float = 0.0  # an action replaces another only if it gains this much for each unit of 1 + |value|


class Bellman(NamedTuple):
    """The equations to solve. The table says where a pair leads, and `reward` what it pays."""

    table: Table
    reward: np.ndarray  # by [state, action]
    gamma: float
    accuracy: Accuracy = Accuracy()

    def values(self, action: np.ndarray, steps: int) -> np.ndarray:
        """Of the policy that takes this action in each state."""
        return self.soft_values(action, None, 0.0, steps)

    def soft_values(self, action: np.ndarray, explored: np.ndarray | None, epsilon: float, steps: int) -> np.ndarray:
        """Of the policy that takes any of the `explored` actions instead, with the chance `epsilon`."""
        v, later = np.zeros(len(action)), np.zeros(len(action) + 1)
        _evaluate(self, action, explored, epsilon, steps, v, later)
        return v


class Induction:
    """The best values and allowed actions with `steps_left`, which starts at 0.

    An action gives way only to a better one, so that of equal routes the quickest stays.
    """

    def __init__(self, bellman: Bellman, allowed: np.ndarray, action: np.ndarray) -> None:
        self.bellman = bellman
        self.allowed = np.array(allowed)
        self.action = action.copy()
        self.v = np.zeros(len(action))
        self._later = np.zeros(len(action) + 1)
        self.steps_left = 0
        self.is_settled = False

    @property
    def later(self) -> np.ndarray:
        """The values with one step less."""
        return self._later[1:]

    def advance_to(self, steps_left: int) -> None:
        steps = steps_left - self.steps_left
        self.is_settled = _maximise(self.bellman, self.allowed, self.action, steps, self.v, self._later)
        self.steps_left = steps_left

    def doubling(self, most: int) -> Iterator[int]:
        """Advance to 1, 2, 4, ... and last to `most` steps left, and yield each number."""
        while self.steps_left < most:
            self.advance_to(min(max(2 * self.steps_left, 1), most))
            yield self.steps_left


@inline
def _q(bellman: Bellman, state: int, action: int, later: np.ndarray) -> float:
    """`later` has END first, so that every index is unsigned, which is twice as fast."""
    table = bellman.table
    pair = uint64(state * bellman.reward.shape[1] + action)
    mean = 0.0
    for outcome in range(uint64(table.offsets[pair]), uint64(table.offsets[pair + uint64(1)])):
        mean += table.probability[outcome] * later[uint64(table.next_state[outcome] + 1)]
    return float(bellman.reward[uint64(state), uint64(action)] + bellman.gamma * mean)


@inline
def _step_back(v: np.ndarray, later: np.ndarray) -> None:
    for state in range(len(v)):
        later[state + 1] = v[state]


@inline
def _moves(bellman: Bellman, new: float, old: float) -> bool:
    return abs(new - old) > bellman.accuracy.settled * abs(new)


@kernel
def _evaluate(
    bellman: Bellman,
    action: np.ndarray,
    explored: np.ndarray | None,
    epsilon: float,
    steps: int,
    v: np.ndarray,
    later: np.ndarray,
) -> None:
    for _ in range(steps):
        _step_back(v, later)
        moved = False
        for state in range(len(v)):
            value = _q(bellman, state, action[state], later)
            if explored is not None:
                gain, count = 0.0, 0
                for other in range(explored.shape[1]):
                    if explored[state, other]:
                        gain += _q(bellman, state, other, later) - value
                        count += 1
                value += epsilon * gain / max(count, 1)
            moved |= _moves(bellman, value, v[state])
            v[state] = value
        if not moved:
            break


@kernel
def _maximise(
    bellman: Bellman, allowed: np.ndarray, action: np.ndarray, steps: int, v: np.ndarray, later: np.ndarray
) -> bool:
    """Returns whether the values have settled."""
    for _ in range(steps):
        _step_back(v, later)
        moved = False
        for state in range(len(v)):
            best = _q(bellman, state, action[state], later)
            for other in range(allowed.shape[1]):
                if allowed[state, other]:
                    q = _q(bellman, state, other, later)
                    if q - best > bellman.accuracy.gain * (abs(best) + 1):
                        best = q
                        action[state] = other
            moved |= _moves(bellman, best, v[state])
            v[state] = best
        if not moved:
            return True
    return False
