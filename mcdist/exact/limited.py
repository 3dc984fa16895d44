"""The optimum within a step limit, where the best action depends on the steps that are left."""

from collections.abc import Iterator

import numpy as np

from mcdist.core.model import Model, Process
from mcdist.exact.optimal import Optimum, one_hot
from mcdist.exact.values import action_values, settled, start_value


def _backward_induction(model: Model, gamma: float, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The best values and actions with h steps left, for h from 1 until `steps` or until they settle."""
    available = model.space.available
    v, acts = np.zeros(len(available)), available.any(axis=1)
    for _ in range(steps):
        q = np.where(available, action_values(model, gamma, v), -np.inf)
        later, v = v, np.where(acts, q.max(axis=1), 0)
        yield v, q.argmax(axis=1)
        if settled(v, later):
            return


def best_values(model: Model, gamma: float, steps: int) -> np.ndarray:
    for v, _ in _backward_induction(model, gamma, steps):  # noqa: B007
        pass
    return v


def _candidates(model: Model, gamma: float, steps: int) -> Iterator[np.ndarray]:
    """For h = 1, 2, 4 and on: the best actions with h steps left, and under a discount that looks h steps ahead."""
    for left, (_, action) in enumerate(_backward_induction(model, gamma, steps), 1):
        if left.bit_count() == 1:
            yield one_hot(action, model.space.available)
    yield one_hot(action, model.space.available)
    for power in range(1, steps.bit_length() + 2):
        yield Optimum(model, gamma * (1 - 0.5**power)).policy()


def good_policy(process: Process, gamma: float, steps: int) -> np.ndarray:
    """A table by state that does well within the limit. To find the very best such table is NP-hard."""
    distinct = {policy.argmax(axis=1).tobytes(): policy for policy in _candidates(process.model, gamma, steps)}
    return max(distinct.values(), key=lambda policy: start_value(process, policy, gamma))
