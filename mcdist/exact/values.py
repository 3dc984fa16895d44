"""A policy's true values, with or without a step limit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcdist.core import graph
from mcdist.core.arrays import any_in_row
from mcdist.core.model import Model, Process
from mcdist.core.table import END
from mcdist.exact.linear import series
from mcdist.exact.sweeps import sweep
from mcdist.kernels.jit import kernel

SETTLED = 1e-15  # a sweep that changes less than this share is the last that matters


class PolicyValues(NamedTuple):
    """NaN where rewards may go on for ever undiscounted, so that there is no value."""

    v: np.ndarray
    q: np.ndarray


def action_values(model: Model, gamma: float, v: np.ndarray) -> np.ndarray:
    q = model.expected(gamma * np.append(v, 0.0), reward_share=1.0)
    q[~model.space.available] = np.nan
    return q


def horizon(model: Model, max_steps: int | None) -> int | None:
    """How many sweeps give the answer, or None if no number does."""
    return max_steps if max_steps is not None or model.recurs else len(model.playable) + 1


@kernel
def settled(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether a sweep has left every entry as it was, but for rounding. One that stays infinite counts as settled."""
    moved = False
    for i in range(len(new)):
        moved |= abs(new[i] - old[i]) > SETTLED * abs(old[i])
    return not moved


def mean_rewards(model: Model) -> np.ndarray:
    """By [state, action]."""
    return model.expected(np.zeros(len(model.playable) + 1), reward_share=1.0)


def _policy_rewards(model: Model, policy: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("sa,sa->s", policy, mean_rewards(model)))


def sweeps(model: Model, policy: np.ndarray, gamma: float, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The values with h and with h - 1 steps left, for h from 1 to `steps`. The last entry of each is for END."""
    moves = model.matrix(gamma * policy)
    reward = _policy_rewards(model, policy)
    v = np.zeros(len(policy) + 1)
    for _ in range(steps):
        later = v
        v = sweep(moves, reward, later, np.zeros(len(v)))
        yield v, later


def may_not_end(model: Model, policy: np.ndarray, at_rest: np.ndarray | bool = False) -> np.ndarray:
    """The states from which an episode goes on for ever with some probability, and never comes `at_rest`."""
    taken = policy > 0
    exits = any_in_row(taken & model.can_end) | ~any_in_row(taken) | at_rest
    if exits.all() or not model.recurs:
        return np.zeros(len(policy), bool)
    moves = model.matrix(taken)
    return graph.leading_to(moves, ~graph.leading_to(moves, exits))


def leak(model: Model, policy: np.ndarray, discount: float) -> np.ndarray:
    """By state, the share of the future that one step loses to the discount or to an ending."""
    ending = model.expected(np.append(np.zeros(len(policy)), 1.0))
    return np.asarray((1 - discount) + discount * np.einsum("sa,sa->s", policy, ending))


def policy_values(
    model: Model, policy: np.ndarray, gamma: float, max_steps: int | None, near: np.ndarray | None = None
) -> PolicyValues:
    """`near` is a guess at the values, which speeds up a large solve."""
    steps = horizon(model, max_steps)
    if steps is None:
        reward = _policy_rewards(model, policy)
        if gamma == 1:
            reward[may_not_end(model, policy, model.resting(policy > 0))] = np.inf
        v = later = series(model.matrix(gamma * policy), reward, near=near, leak=leak(model, policy, gamma))
        v[np.isinf(v)] = np.nan
    else:
        for v, later in sweeps(model, policy, gamma, steps):
            if settled(v, later):
                break
        v, later = v[:END], later[:END]
    silent = ~any_in_row(policy > 0)
    if silent.any():  # a file may leave out states; no value then depends on them
        unknown = graph.leading_to(model.matrix(policy > 0), silent)
        v[unknown] = later[unknown] = np.nan
    return PolicyValues(v, action_values(model, gamma, later))


def start_value(process: Process, policy: np.ndarray, gamma: float) -> float:
    return from_start(process.starts, policy_values(process.model, policy, gamma, process.max_steps).v)


def from_start(starts: np.ndarray, by_state: np.ndarray) -> float:
    return float((starts[starts > 0] * by_state[starts > 0]).sum())


def cut_chance(model: Model, policy: np.ndarray, starts: np.ndarray, max_steps: int) -> float:
    arrivals, alive = model.matrix(policy).T, starts
    for _ in range(max_steps):
        alive = arrivals @ alive
        if alive.sum() < 1e-12:
            break
    return float(alive.sum())
