"""The most that can be earned from a process's start, under its step limit if it has one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcdist.core.model import Model, Process
from mcdist.core.table import END
from mcdist.errors import McdistError
from mcdist.exact.induction import Bellman, Induction
from mcdist.exact.memory import remembered
from mcdist.exact.optimal import Optimum, one_hot
from mcdist.exact.values import action_values, from_start, mean_rewards, policy_values, start_value


class Best(NamedTuple):
    """Values are NaN where no policy has one."""

    value: float  # the most that any policy earns; under a limit, by heeding the steps that are left
    policy: np.ndarray  # the policy named optimal
    policy_value: float
    state_values: np.ndarray  # of that policy


@remembered
def _optimum(model: Model, gamma: float) -> Optimum:
    return Optimum(model, gamma)


@remembered
def _policy(model: Model, gamma: float, preferred: np.ndarray | None) -> np.ndarray:
    return _optimum(model, gamma).policy(preferred)


def best_actions(process: Process, gamma: float) -> np.ndarray | None:
    """The optimal actions without a limit, or None if from some start there are none."""
    try:
        actions = _optimum(process.model, gamma).best
    except McdistError:  # the values do not settle
        return None
    return actions if actions[process.starts > 0].any(axis=1).all() else None


def optimal_policy(process: Process, gamma: float, behavior: np.ndarray | None = None) -> np.ndarray:
    """A table by state: optimal without a limit or, where only the limit makes the problem finite, good within it."""
    model, limit = process.model, process.max_steps
    if limit and best_actions(process, gamma) is None:
        return good_policy(process, gamma, limit)
    unbounded = _optimum(model, gamma).unbounded & (process.starts > 0)
    if unbounded.any():
        raise McdistError(
            f"No policy is optimal: from state {model.space.states.name(int(unbounded.argmax()))}, "
            "a loop earns reward for ever. Set max_steps, or gamma below 1."
        )
    return _policy(model, gamma, None if behavior is None else behavior > 0)


def best(process: Process, gamma: float, behavior: np.ndarray | None = None) -> Best:
    """Among optimal actions, those that the behavior takes come first."""
    policy = optimal_policy(process, gamma, behavior)
    v = policy_values(process.model, policy, gamma, process.max_steps).v
    value = policy_value = from_start(process.starts, v)
    if process.max_steps:
        induction = _induction(process.model, gamma)
        induction.advance_to(process.max_steps)
        value = max(from_start(process.starts, induction.v), policy_value)  # where they are equal but for rounding
    return Best(value, policy, policy_value, v)


def _induction(model: Model, gamma: float) -> Induction:
    available = model.space.available
    return Induction(Bellman(model.table, mean_rewards(model), gamma), available, available.argmax(axis=1))


def _candidates(model: Model, gamma: float, steps: int) -> Iterator[np.ndarray]:
    """For h = 1, 2, 4 and on: the first best actions with h steps left, and under a discount that looks as far."""
    available = model.space.available
    induction = _induction(model, gamma)
    for _ in induction.doubling(steps):
        q = np.where(available, action_values(model, gamma, induction.later), -np.inf)
        yield one_hot(q.argmax(axis=1), available)
        if induction.is_settled:
            break
    for power in range(1, steps.bit_length() + 2):
        yield Optimum(model, gamma * (1 - 0.5**power)).policy()


@remembered
def good_policy(process: Process, gamma: float, steps: int) -> np.ndarray:
    """A table by state that does well within the limit. To find the very best such table is NP-hard."""
    distinct = {policy.argmax(axis=1).tobytes(): policy for policy in _candidates(process.model, gamma, steps)}
    return max(distinct.values(), key=lambda policy: start_value(process, policy, gamma))


def best_soft(process: Process, gamma: float, epsilon: float) -> Best:
    """The best ε-soft policy: the optimum where exploring is the env's doing (Sutton and Barto, section 5.4)."""
    model, space = process.model, process.model.space
    pair = model.by_outcome(np.arange(space.available.size))
    state, taken = np.divmod(pair, len(space.actions))
    # Each outcome of a state may follow any action that is chosen there.
    outcome, chosen = np.nonzero(space.available[state])
    state, taken = state[outcome], taken[outcome]
    chance = epsilon * space.uniform()[state, taken] + (1 - epsilon) * (taken == chosen)
    slippery = Model.build(
        name=f"{model.name} with epsilon",
        states=space.states,
        actions=space.actions,
        state=state,
        action=chosen,
        next_state=model.next_state[outcome],
        probability=chance * model.probability[outcome],
        reward=model.reward[outcome],
        terminated=model.next_state[outcome] == END,
    )
    found = best(replace(process, model=slippery), gamma)
    return found._replace(policy=epsilon * space.uniform() + (1 - epsilon) * found.policy)
