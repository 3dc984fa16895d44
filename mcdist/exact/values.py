"""A policy's true values, with or without a step limit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcdist.core import graph
from mcdist.core.model import Model, Process
from mcdist.core.table import END, Table, mean_after
from mcdist.exact.linear import series
from mcdist.kernels.jit import kernel

SETTLED = 1e-15  # a sweep that changes less than this share is the last that matters


class Values(NamedTuple):
    """NaN where rewards may go on for ever undiscounted, so that there is no value."""

    v: np.ndarray
    q: np.ndarray


@kernel
def _backup(table: Table, policy: np.ndarray, gamma: float, later: np.ndarray, v: np.ndarray) -> None:
    states, actions = policy.shape
    for state in range(states):
        v[state] = 0.0
        for action in range(actions):
            if policy[state, action] > 0:
                v[state] += policy[state, action] * mean_after(table, state * actions + action, 1.0, gamma, later)


def action_values(model: Model, gamma: float, v: np.ndarray) -> np.ndarray:
    return np.where(model.space.available, model.expected(gamma * np.append(v, 0.0), 1.0), np.nan)


def horizon(model: Model, max_steps: int | None) -> int | None:
    """How many sweeps give the answer, or None if no number does."""
    return max_steps if max_steps is not None or model.recurs else len(model.playable) + 1


def settled(new: np.ndarray, old: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return not (np.abs(new - old) > SETTLED * np.abs(old)).any()


def sweeps(model: Model, policy: np.ndarray, gamma: float, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The values with h and with h - 1 steps left, for h from 1 to `steps`."""
    v, table = np.zeros(len(policy) + 1), model.table
    policy = policy.copy()  # a read-only one would compile the kernel again
    for _ in range(steps):
        later, v = v, np.zeros_like(v)
        _backup(table, policy, gamma, later, v)
        yield v, later


def may_not_end(model: Model, policy: np.ndarray, at_rest: np.ndarray | bool = False) -> np.ndarray:
    """The states from which an episode goes on for ever with some probability, and never comes `at_rest`."""
    if not model.recurs:
        return np.zeros(len(policy), bool)
    moves = model.matrix(policy > 0)
    exits = ((policy > 0) & model.can_end).any(axis=1) | ~policy.any(axis=1) | at_rest
    return graph.leading_to(moves, ~graph.leading_to(moves, exits))


def pays_for_ever(model: Model, policy: np.ndarray) -> np.ndarray:
    """The states from which rewards other than 0 go on for ever with some probability."""
    return may_not_end(model, policy, model.resting(policy > 0))


def leak(model: Model, policy: np.ndarray, discount: float) -> np.ndarray:
    """By state, the share of the future that one step loses to the discount or to an ending."""
    ending = model.expected(np.append(np.zeros(len(policy)), 1.0))
    return np.asarray((1 - discount) + discount * (policy * ending).sum(axis=1))


def policy_values(
    model: Model, policy: np.ndarray, gamma: float, max_steps: int | None, near: np.ndarray | None = None
) -> Values:
    """`near` is a guess at the values, which speeds up a large solve."""
    steps = horizon(model, max_steps)
    if steps is None:
        reward = next(sweeps(model, policy, gamma, 1))[0][:END]
        if gamma == 1:
            reward[pays_for_ever(model, policy)] = np.inf
        v = later = series(model.matrix(gamma * policy), reward, near=near, leak=leak(model, policy, gamma))
        v[np.isinf(v)] = np.nan
    else:
        for v, later in sweeps(model, policy, gamma, steps):
            if settled(v, later):
                break
        v, later = v[:END], later[:END]
    if not policy.any(axis=1).all():  # a file may leave out states; no value then depends on them
        unknown = graph.leading_to(model.matrix(policy > 0), policy.sum(axis=1) == 0)
        v[unknown] = later[unknown] = np.nan
    return Values(v, action_values(model, gamma, later))


def start_value(process: Process, policy: np.ndarray, gamma: float) -> float:
    return from_start(process.starts, policy_values(process.model, policy, gamma, process.max_steps).v)


def from_start(starts: np.ndarray, by_state: np.ndarray) -> float:
    return float((starts[starts > 0] * by_state[starts > 0]).sum())


def cut_chance(model: Model, policy: np.ndarray, starts: np.ndarray, max_steps: int) -> float:
    moves, alive = model.matrix(policy).T.tocsr(), starts
    for _ in range(max_steps):
        if (alive := moves @ alive).sum() < 1e-12:
            break
    return float(alive.sum())
