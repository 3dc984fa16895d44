"""What the problems that play new episodes share: tables, simulators and Gymnasium envs."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.exact.discount import discount_cut, discount_horizon
from mcdist.policies.base import Policy
from mcdist.problems.base import Problem
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements

SHORTEST_DISCOUNT_CUT = 1000  # without a table, so that the episodes of most tasks that do end stay whole


class EnvProblem(Problem):
    """A problem that plays new episodes."""

    def learning_from(self, behavior: Policy) -> Sampling:
        """The source for off-policy control under a given behavior. If that is a table, `follow` brings it."""
        return self.learning(off_policy=True)

    @property
    def may_loop(self) -> bool:
        """Whether a poor policy might never end."""
        return True

    def changed(self, **settings: Any) -> Self:
        """The same problem under other settings."""
        other = copy.copy(self)
        other.settings = replace(self.settings, **settings)
        return other

    def without_exploring_starts(self) -> Self:
        """The problem that a learned policy is judged on."""
        return self.changed(start=None) if is_exploring(self.settings.start) else self

    def sampling_limit(self, needs: Requirements) -> tuple[int | None, int | None]:
        """Where to cut the episodes of an env with no table, and the horizon if the cut is only for the discount."""
        gamma = self.settings.gamma
        if self.max_steps is not None or gamma > 1 - 1e-5:
            return self.max_steps, None
        return max(discount_cut(gamma, needs.by_visit) or 0, SHORTEST_DISCOUNT_CUT), discount_horizon(gamma)


def is_exploring(start: object) -> bool:
    return isinstance(start, str) and start == "exploring"


def start_distribution(start: object, space: Space, playable: np.ndarray) -> np.ndarray:
    """The chance of starting in each state, from the setting `start`."""
    if isinstance(start, str) and start in ("uniform", "exploring"):
        return playable / playable.sum()
    state = space.states.find(start, "state")
    if not space.available[state].any():
        raise McdistError(f"No action can be taken in state {space.states.name(state)}, so no episode can start there.")
    return np.bincount([state], minlength=len(playable)).astype(float)
