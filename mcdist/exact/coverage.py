"""What must be true of two policies before a table is sampled."""

import numpy as np

from mcdist.core import graph
from mcdist.core.model import Model, Process, Space
from mcdist.errors import McdistError, listing
from mcdist.exact.values import may_not_end


def _names(space: Space, marked: np.ndarray) -> str:
    states = np.flatnonzero(marked)
    more = f" and {len(states) - 3:,} more" if len(states) > 3 else ""
    return listing([space.states.name(state) for state in states[:3]]) + more


def check_defined(model: Model, policy: np.ndarray, roots: np.ndarray, role: str) -> np.ndarray:
    """Refuse a policy that says nothing in a state that it can reach. Returns those it can."""
    seen = graph.reachable(model.matrix(policy > 0), roots)
    if (lacking := seen & ~policy.any(axis=1)).any():
        raise McdistError(
            f"The {role} policy lacks states that episodes reach: {_names(model.space, lacking)}. "
            "Add them, or a row for the state *."
        )
    return seen


def check_ends(process: Process, policy: np.ndarray, role: str) -> None:
    if process.max_steps is None and (endless := may_not_end(process.model, policy) & (process.starts > 0)).any():
        raise McdistError(
            f"The {role} policy may never end an episode that starts in state "
            f"{_names(process.model.space, endless)}. Set max_steps or gamma below 1, "
            f"or mix in exploration with {role}_epsilon."
        )


def check_covered(process: Process, target: np.ndarray, behavior: np.ndarray) -> np.ndarray:
    """Refuse a gap that the target can reach from the start. Returns the states that lead to any gap."""
    model, space = process.model, process.model.space
    gaps = (target > 0) & (behavior == 0)
    reached = gaps & check_defined(model, target, process.starts > 0, "target")[:, None]
    if reached.any():
        state, action = np.argwhere(reached)[0]
        raise McdistError(
            f"The behavior does not cover the target: in state {space.states.name(state)} the target takes "
            f"{space.actions.name(action)} and the behavior never does ({reached.sum():,} such pairs). "
            "Mix in exploration, such as behavior_epsilon=0.1."
        )
    return graph.leading_to(model.matrix(target > 0), gaps.any(axis=1) | ~target.any(axis=1))
