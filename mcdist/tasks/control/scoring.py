"""Judges a learned policy on a table, and lists what was learned."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.model import Process
from mcdist.errors import McdistError
from mcdist.exact.best import Best, best, best_actions
from mcdist.exact.values import Values, from_start, may_not_end, policy_values
from mcdist.policies.listed import policy_rows
from mcdist.tasks.control.improve import METHODS
from mcdist.tasks.control.learner import UNTRIED, ControlLearner, as_table
from mcdist.tasks.targets import nullable

SAME_VALUE = 1e-7  # as a share of the optimum


@dataclass
class Scorer:
    """Its values are gains. `labels` gives the learner's label for each of the table's states, where the two differ."""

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

    def rows(self, learner: ControlLearner) -> np.ndarray:
        """The learner's row for each of the table's states, or -1."""
        if self.labels is None:
            return np.arange(len(self.process.starts))
        number = {label: row for row, label in enumerate(learner.source.state_names)}
        return np.array([number.get(label, -1) for label in self.labels])

    def actions(self, learner: ControlLearner) -> np.ndarray:
        """The learner's greedy actions, by the table's states."""
        return np.append(learner.actions(), np.int32(UNTRIED)).take(self.rows(learner))

    def table(self, actions: np.ndarray) -> np.ndarray:
        return as_table(actions, self.process.model.space.available)

    def never_ends(self, actions: np.ndarray) -> bool:
        return bool(may_not_end(self.process.model, self.table(actions))[self.process.starts > 0].any())

    def values(self, actions: np.ndarray) -> Values:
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
        wrong = short & self.best_actions.any(axis=1) & ((self.table(actions) > 0) & ~self.best_actions).any(axis=1)
        if not wrong.any() and _falls_short(value, self.optimum.policy_value):
            wrong = short
        return value, int(wrong.sum())


def _falls_short(value: Any, optimal: Any) -> Any:
    return np.isfinite(optimal) & ~np.greater_equal(value, optimal - SAME_VALUE * np.abs(optimal))


def learned_rows(learner: ControlLearner, with_fallback: bool) -> pa.Table:
    space, rows = learner.source.listing()
    policy = learner.policy()[rows]
    if not with_fallback or (space.closed and not space.available.all()):  # no one row * is legal everywhere
        return policy_rows(policy, space)
    return policy_rows(policy * (learner.actions() != UNTRIED)[rows, None], space, space.uniform()[0])


def value_rows(learner: ControlLearner, scorer: Scorer | None) -> pa.Table:
    """Q with its counts. It has no error bars: the policy changed while it was averaged."""
    (space, rows), values, sign = learner.source.listing(), learner.values, learner.rule.sign
    listed = values.counts[rows] > 0
    exact, optimal = np.full(values.q.shape, np.nan), np.full(values.q.shape, -1, np.int8)
    if scorer:
        place, own = np.unique(scorer.rows(learner), return_index=True)  # where two share a row, the first stands
        place, own = place[place >= 0], own[place >= 0]
        exact[place] = scorer.values(scorer.actions(learner)).q[own]
        if scorer.best_actions is not None:
            optimal[place] = scorer.best_actions[own]
        if scorer.labels is None:
            listed |= space.available & scorer.process.model.playable[:, None]

    def column(by_pair: np.ndarray) -> np.ndarray:
        return np.asarray(by_pair[rows][listed])

    state, action = np.divmod(np.flatnonzero(listed).astype(np.int32), listed.shape[1])
    columns = {
        "estimator": pa.repeat(METHODS[learner.rule.method], len(state)),
        "count": column(values.counts).astype(np.int64),
        "value": nullable(sign * column(values.q)),
        "stderr": pa.nulls(len(state), pa.float64()),
        "exact": nullable(sign * column(exact)),
        "greedy": column(learner.policy() == 1),
        "optimal": pa.array(column(optimal == 1), mask=column(optimal < 0)),
    }
    return pa.table({**space.states.beside_figures(state), **space.actions.take(action), **columns})
