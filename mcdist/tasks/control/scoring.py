"""Judges a learned policy on a table."""

import functools
from dataclasses import dataclass

import numpy as np

from mcdist.core.model import Process
from mcdist.errors import McdistError
from mcdist.exact.best import Best, best, best_actions
from mcdist.exact.values import PolicyValues, from_start, may_not_end, policy_values
from mcdist.problems.source import Source
from mcdist.tasks.control.improve import UNTRIED

SAME_VALUE = 1e-7  # as a share of the optimum


@dataclass
class Scorer:
    """Solves a learner's policies exactly. Costs have their sign turned, so more is always better.

    Where the learner numbers its states in its own way, `labels` has its label for each of the table's states.
    """

    process: Process
    gamma: float
    labels: list[str] | None = None

    @functools.cached_property
    def optimum(self) -> Best | None:
        try:
            return best(self.process, self.gamma)
        except McdistError:  # a loop pays for ever
            return None

    @functools.cached_property
    def best_actions(self) -> np.ndarray | None:
        return best_actions(self.process, self.gamma)

    def rows(self, source: Source) -> np.ndarray:
        """The learner's row for each of the table's states, or -1."""
        if self.labels is None:
            return np.arange(len(self.process.starts))
        number = {label: row for row, label in enumerate(source.numbering.names)}
        return np.array([number.get(label, -1) for label in self.labels])

    def by_table_state(self, source: Source, actions: np.ndarray) -> np.ndarray:
        """A learner's actions, by the table's states."""
        return np.append(actions, np.int32(UNTRIED)).take(self.rows(source))

    def table(self, actions: np.ndarray) -> np.ndarray:
        return as_table(actions, self.process.model.space.available)

    def never_ends(self, actions: np.ndarray) -> bool:
        return bool(may_not_end(self.process.model, self.table(actions))[self.process.starts > 0].any())

    def values(self, actions: np.ndarray) -> PolicyValues:
        return policy_values(self.process.model, self.table(actions), self.gamma, self.process.max_steps)

    def score(self, actions: np.ndarray) -> tuple[float, int | None]:
        """The value of these actions, and in how many states they do worse than the policy named optimal.

        A state counts if its action is not a best one and its value falls short. Best actions may yet form a loop, or
        be too slow for the limit: then all states that fall short count.
        """
        v = self.values(actions).v
        value = from_start(self.process.starts, v)
        if self.optimum is None or self.best_actions is None:
            return value, None
        short = _falls_short(v, self.optimum.state_values) & self.process.model.playable
        strays = ((self.table(actions) > 0) & ~self.best_actions).any(axis=1)
        wrong = short & strays & self.best_actions.any(axis=1)
        if not wrong.any() and _falls_short(value, self.optimum.policy_value):
            wrong = short
        return value, int(wrong.sum())


def _falls_short(value: np.ndarray | float, optimal: np.ndarray | float) -> np.ndarray:
    is_as_good = np.greater_equal(value, optimal - SAME_VALUE * np.abs(optimal))
    return np.asarray(np.isfinite(optimal) & ~is_as_good)


def as_table(actions: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The policy that takes these actions, and is uniform where nothing is known."""
    is_chosen = actions[:, None] == np.arange(available.shape[1])
    taken = available & (is_chosen | (actions == UNTRIED)[:, None])
    return np.asarray(taken / np.maximum(taken.sum(axis=1, keepdims=True), 1))
