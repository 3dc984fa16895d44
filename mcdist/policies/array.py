"""A policy given as probabilities by action, or by state and action."""

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.space import Space, make_space
from mcdist.errors import McdistError
from mcdist.policies.base import Asker, Context, LabelAsker, Policy, States, part_of


class ArrayPolicy(Policy):
    def __init__(self, chances: np.ndarray) -> None:
        self.chances = chances
        self.needs_state = chances.ndim > 1

    @classmethod
    def recognise(cls, given: object, context: Context) -> Policy | None:
        if not isinstance(given, np.ndarray | list | tuple):
            return None
        try:
            return cls(np.array(given, float))
        except (TypeError, ValueError):
            raise McdistError("A list is a policy only if it holds probabilities. For several, use targets.") from None

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        if self.needs_state and isinstance(states, np.ndarray):
            return self.table(space)[states]  # it is held whole anyway
        return part_of(space, states).checked_policy(self.chances, "The policy")

    def asker(self, actions: Labels) -> Asker:
        """An array by state serves an env whose observations are the numbers of its rows."""
        if not self.needs_state:
            return super().asker(actions)
        table = self.table(make_space(len(self.chances), actions))
        return LabelAsker(lambda label: table[int(label)].tolist())


class KnownPolicy(ArrayPolicy):
    """A table that mcdist made, or has already checked, for the problem's own space."""

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        return self.chances[states]
