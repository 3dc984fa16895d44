"""A policy given as probabilities by action, or by state and action."""

from typing import Any

import numpy as np

from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.policies.base import Context, Policy, Sees


class ArrayPolicy(Policy):
    def __init__(self, chances: np.ndarray) -> None:
        self.chances = chances
        self.sees = Sees.STATE if chances.ndim > 1 else Sees.NOTHING

    @classmethod
    def recognise(cls, given: Any, context: Context) -> Policy | None:
        if not isinstance(given, np.ndarray | list | tuple):
            return None
        try:
            return cls(np.array(given, float))
        except (TypeError, ValueError):
            raise McdistError("A list is a policy only if it holds probabilities. For several, use targets.") from None

    def make_table(self, space: Space) -> np.ndarray:
        return space.checked_policy(self.chances, "The policy")

    def rows(self, space: Space, states: np.ndarray) -> np.ndarray:
        return self.table(space)[states] if self.chances.ndim > 1 else super().rows(space, states)


class KnownPolicy(ArrayPolicy):
    """A table that mcdist made, or has already checked, for the problem's own space."""

    def make_table(self, space: Space) -> np.ndarray:
        return self.chances
