"""How a source numbers its states and pairs, on its workers and on the learner."""

from typing import Any

import numpy as np

from mcdist.core.labels import Labels
from mcdist.core.space import Space
from mcdist.policies.base import ANY_STATE

Notes = dict[str, Any]  # plain data, which travels with a shard's result


class Numbering:
    """Numbers the states by their places in a known space. A stepped env's subclass numbers them as they are met."""

    is_fixed = True
    cell_pairs: np.ndarray | None = None  # the pairs of a table of action values, where it has only those that occur

    def __init__(self, space: Space) -> None:
        self.space = space

    def labels(self) -> Labels | None:
        """On a worker: the labels of the states in its blocks."""
        return self.space.states

    @property
    def has_states(self) -> bool:
        labels = self.labels()
        return labels is not None and labels.keys[:2].to_pylist() != [ANY_STATE]

    def listing(self) -> tuple[Space, np.ndarray]:
        """The states in the order that a user expects, and the number of each."""
        return self.space, np.arange(len(self.space.states))

    @property
    def pairs(self) -> int:
        """How many pairs of a state and an action a shard may touch, as far as is known."""
        return self.space.available.size if self.is_fixed else 0

    # Where they are not fixed:

    @property
    def names(self) -> list[str]:
        """The states that the learner has numbered so far."""
        return []

    def notes(self) -> Notes:
        """On a worker, after a shard: what `merge` needs."""
        return {}

    def merge(self, notes: Notes) -> np.ndarray | None:
        """On the learner: its own number for each of a worker's states, if they differ."""
        return None

    def restore(self, names: list[str]) -> None:
        """On the learner of a run that resumes: take up the states that it had numbered."""

    def check_finished(self) -> None:
        """On the learner: refuse whatever only all the states that were met show."""
