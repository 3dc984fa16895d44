"""A policy in the form that gives the probabilities of a log's rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.policies.base import States

NEEDS_TABLE = "This estimator needs the whole target policy, not one probability a row. Give target=FILE."
ONE_PROBABILITY = (
    "This needs the whole target policy, not one probability a row. Give target=FILE, action:COLUMN or probs:PREFIX."
)
HELD_PAIRS = 1 << 22  # a log's tables are held whole up to this size


class LazyTable:
    """A table by state and action that is too large to hold. `table[states]` works out some of its rows."""

    def __init__(self, rows: Callable[[np.ndarray], np.ndarray], states: int) -> None:
        self.rows, self.states = rows, states

    @staticmethod
    def is_needed(space: Space) -> bool:
        return space.available.size > HELD_PAIRS

    @classmethod
    def if_large(cls, rows: Callable[[np.ndarray], np.ndarray], space: Space) -> "np.ndarray | LazyTable":
        states = len(space.states)
        return cls(rows, states) if cls.is_needed(space) else rows(np.arange(states))

    def __getitem__(self, states: States) -> np.ndarray:
        return self.rows(np.arange(self.states)[states])


class RowChances(Protocol):
    """Works out the probability of each row's action, on a worker. It must pickle."""

    written: str | None  # the further column that holds them as the user wrote them, perhaps rounded

    def __call__(self, rows: LogRows) -> np.ndarray: ...

    def distribution(self, rows: LogRows) -> np.ndarray:
        """The probabilities of all actions, by [row, action]."""

    def may_leave(self, is_taken: np.ndarray) -> bool:
        """Whether its distribution may show an action other than those that the log took."""

    def identity(self) -> object:
        """What the answers depend on, beyond the log, the settings and the user's code."""


@dataclass
class RowPolicy:
    """A policy on a log's rows: a table by state and action, plus shares of its own columns and of computed ones."""

    table: Any = None  # an array, or a LazyTable
    shares: dict[str, float] = field(default_factory=dict)
    computed: list[tuple[float, RowChances]] = field(default_factory=list)

    @property
    def by_row(self) -> bool:
        return bool(self.shares or self.computed)

    def distribution(self, rows: LogRows, actions: int) -> np.ndarray:
        if self.shares:
            raise McdistError(ONE_PROBABILITY)
        chances = np.zeros((len(rows.state), actions)) if self.table is None else self.table[rows.state]
        for share, part in self.computed:
            chances += share * part.distribution(rows)
        return chances
