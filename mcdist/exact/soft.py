"""The best ε-soft policy: the optimum of the problem in which exploring is the env's doing (Sutton and Barto, 5.4)."""

from dataclasses import replace

import numpy as np

from mcdist.core.model import Model, Process
from mcdist.core.table import END
from mcdist.exact.answers import Best, best


def _slippery(model: Model, epsilon: float) -> Model:
    """With the chance epsilon, a uniform action takes the place of the chosen one."""
    space = model.space
    state, taken = np.divmod(model.by_outcome(np.arange(space.available.size)), space.shape[1])
    outcome, chosen = np.nonzero(space.available[state])
    state, taken = state[outcome], taken[outcome]
    chance = epsilon * space.uniform()[state, taken] + (1 - epsilon) * (taken == chosen)
    return Model.build(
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


def best_soft(process: Process, gamma: float, epsilon: float) -> Best:
    found = best(replace(process, model=_slippery(process.model, epsilon)), gamma)
    return replace(found, policy=epsilon * process.model.space.uniform() + (1 - epsilon) * found.policy)
